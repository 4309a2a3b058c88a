// Picks a row's experts, and joins their lists. A workgroup has one row, and the includer declares
// dg_after_attention_args. The order within a list varies, but no result depends on it. A pick whose expert is on the
// host joins no list: the host is told of it.

// A score has two terms: see gpu/gemma/router.h. Their depth is split many ways, so SHARES threads add up each quad.
const uint SCORE_QUADS = (EXPERT_COUNT + 3) / 4, FITTING = THREADS / (2 * SCORE_QUADS);
const uint SHARES = FITTING < 1 ? 1 : FITTING > 4 ? 4 : FITTING;
const uint SCORE_STRIDE = (EXPERT_COUNT + DG_STRIP_ROWS - 1) / DG_STRIP_ROWS * DG_STRIP_ROWS;

shared vec4 shares[2 * SHARES * SCORE_QUADS];
shared ivec4 keys[SCORE_QUADS];
shared float best[EXPERTS_USED];
shared uint best_experts[EXPERTS_USED], misses;

#define thread gl_LocalInvocationIndex

// A barrier must follow.
void load_scores()
{
    if (thread == 0)
        misses = 0;
    for (uint i = thread; i < 2 * SHARES * SCORE_QUADS; i += THREADS) {
        uint share = i / SCORE_QUADS % SHARES, stride = SCORE_STRIDE * gl_NumWorkGroups.x;
        bool second = i >= SHARES * SCORE_QUADS;
        uint parts = second ? args.attended_parts : args.residual_parts, first = parts * share / SHARES;
        shares[i] = sum_parts(args.scores + ((second ? args.residual_parts : 0) + first) * stride * 2,
                              parts * (share + 1) / SHARES - first, stride,
                              gl_WorkGroupID.x * SCORE_STRIDE / 4 + i % SCORE_QUADS);
    }
}

void add_terms(vec2 factors)
{
    [[dont_unroll]] for (uint quad = thread; quad < SCORE_QUADS; quad += THREADS) {
        vec4 scores = vec4(0);
        [[unroll]] for (uint share = 0; share < 2 * SHARES; share++)
            scores += shares[share * SCORE_QUADS + quad] * factors[share / SHARES];
        ivec4 four;
        [[unroll]] for (uint i = 0; i < 4; i++) // a broken score wins, and so shows
            four[i] = quad * 4 + i >= EXPERT_COUNT ? -NAN_KEY : isnan(scores[i]) || isinf(scores[i]) ? NAN_KEY : key_of(scores[i]);
        keys[quad] = four;
    }
}

// Each expert counts those before it, with four threads. Of equal scores the lower expert comes first.
void rank_experts()
{
    [[dont_unroll]] for (uint expert = thread / 4; expert < EXPERT_COUNT; expert += THREADS / 4) {
        int key = keys[expert / 4][expert % 4];
        uvec4 before = uvec4(0);
        [[dont_unroll]] for (uint quad = thread % 4; quad < SCORE_QUADS; quad += 4)
            before += uvec4(greaterThan(keys[quad], key - ivec4(lessThan(quad * 4 + uvec4(0, 1, 2, 3), uvec4(expert)))));
        uint rank = before.x + before.y + before.z + before.w;
        rank += subgroupShuffleXor(rank, 1);
        rank += subgroupShuffleXor(rank, 2);
        if (rank < EXPERTS_USED && thread % 4 == 0) {
            best[rank] = value_of(key);
            best_experts[rank] = expert;
        }
    }
}

uint append(uint list, uint entry)
{
    uint place = atomicAdd(OutWords(args.counts).v[list], 1);
    OutWords(args.lists).v[list * gl_NumWorkGroups.x + place] = entry;
    return place;
}

void join(uint place, uint pick)
{
    uint index = append(place, pick);
    if (index % args.widest == args.too_few)
        append(args.resident, (index - args.too_few) * DG_EXPERT_SPAN + place);
}

void pick_expert()
{
    uint expert = best_experts[thread], pick = gl_WorkGroupID.x * EXPERTS_USED + thread, place = expert;
    float scale = Floats(args.gains).v[3 * WIDTH + expert];
    if (SPILLS) {
        place = Words(args.places).v[expert];
        OutWords(args.host_picks).v[pick] = place;
    }
    OutWords(args.picks).v[pick] = place;
    if (place < args.resident)
        join(place, pick);
    else
        atomicOr(misses, 1);
    float total = 0;
    [[dont_unroll]] for (uint i = 0; i < EXPERTS_USED; i++)
        total += exp(best[i] - best[0]);
    OutFloats(args.pick_weights).v[pick] = exp(best[thread] - best[0]) / total * scale;
}

// A score is the sum of its terms times `factors`. Returns whether the host has one of the picks.
bool route(vec2 factors)
{
    add_terms(factors);
    barrier();
    rank_experts();
    barrier();
    if (thread < EXPERTS_USED)
        pick_expert();
    if (!SPILLS)
        return false;
    barrier();
    return misses != 0;
}
