#version 460
// Picks each row's experts, a workgroup a row. The workgroup that finishes last then sorts all the picks into
// tiles of up to COLUMNS, which saves a dispatch. A pick's place in its tile varies, but no result depends on it.
#include "common.glsl"

ARGUMENTS(dg_route_args);
layout(buffer_reference, std430, buffer_reference_align = 4) coherent buffer Shared { uint v[]; };

const uint TILE_WORDS = DG_TILE_HEADER + COLUMNS, BURST = 8;
const uint LISTS = COLUMNS <= DG_NARROW_TILE ? 1 : COLUMNS == 2 * DG_NARROW_TILE ? 2 : COLUMNS == 4 * DG_NARROW_TILE ? 3 : 4;

shared ivec4 keys[MAX_EXPERTS / 4];
shared float best[MAX_EXPERTS_USED];
shared uint best_experts[MAX_EXPERTS_USED];
shared uint counts[MAX_EXPERTS], placed[MAX_EXPERTS], first_tiles[MAX_EXPERTS], last_tiles[MAX_EXPERTS];
shared uint finished, touched, list_lengths[LISTS];

#define FOR_MY(i, count) for (uint i = gl_LocalInvocationIndex; i < (count); i += THREADS)

// Which of four keys come before that of expert e: the larger, and of equal ones the lower index.
uvec4 before(uint quad, int key, uint e)
{
    ivec4 tie = ivec4(lessThan(quad * 4 + uvec4(0, 1, 2, 3), uvec4(e)));
    return uvec4(greaterThan(keys[quad], key - tie));
}

uint total_of(uvec4 values)
{
    return values.x + values.y + values.z + values.w;
}

void pick_experts(uint row, uint quads)
{
    FOR_MY(quad, quads) {
        vec4 scores = sum_parts(args.scores, args.parts, args.part_stride, row * args.stride / 4 + quad);
        // Whatever the scores are, even NaN, the ranks must be distinct and the padding last.
        ivec4 four;
        [[unroll]] for (uint i = 0; i < 4; i++)
            four[i] = quad * 4 + i < args.experts ? max(key_of(scores[i]), key_of(LOWEST)) : key_of(LOWEST) - 1;
        keys[quad] = four;
    }
    barrier();
    FOR_MY(e, args.experts) {
        int key = keys[e / 4][e % 4];
        uvec4 ranks = uvec4(0);
        for (uint quad = 0; quad < quads; quad++)
            ranks += before(quad, key, e);
        if (total_of(ranks) < args.used) {
            best[total_of(ranks)] = value_of(key);
            best_experts[total_of(ranks)] = e;
        }
    }
    barrier();
    FOR_MY(i, args.used) {
        float total = 0;
        for (uint j = 0; j < args.used; j++)
            total += exp(best[j] - best[0]);
        Shared(args.picks).v[row * args.used + i] = best_experts[i];
        OutFloats(args.pick_weights).v[row * args.used + i] =
            exp(best[i] - best[0]) / total * Floats(args.expert_scales).v[best_experts[i]];
    }
}

void visit_picks(bool placing)
{
    uint count = gl_NumWorkGroups.x * args.used;
    for (uint first = gl_LocalInvocationIndex; first < count; first += BURST * THREADS) {
        uint experts[BURST];
        [[unroll]] for (uint i = 0; i < BURST; i++)
            experts[i] = Shared(args.picks).v[min(first + i * THREADS, count - 1)];
        [[unroll]] for (uint i = 0; i < BURST; i++) {
            uint pick = first + i * THREADS;
            if (pick < count && placing) {
                uint e = experts[i], place = atomicAdd(placed[e], 1);
                uint tile = place / COLUMNS < counts[e] / COLUMNS ? first_tiles[e] + place / COLUMNS : last_tiles[e];
                OutWords(args.tiles).v[tile * TILE_WORDS + DG_TILE_HEADER + place % COLUMNS] = pick;
            } else if (pick < count) {
                atomicAdd(counts[experts[i]], 1);
            }
        }
    }
}

void write_header(uint tile, uint expert, uint count)
{
    OutWords2(args.tiles).v[tile * TILE_WORDS / 2] = uvec2(expert, count);
}

uint list_start(uint list)
{
    return list == 0 ? 0 : args.wide_tiles + (list - 1) * args.narrow_tiles;
}

// An expert gets as many full tiles as it can, and for the rest the narrowest that will do.
void lay_out_tiles()
{
    FOR_MY(e, args.experts) {
        uint full = counts[e] / COLUMNS, rest = counts[e] % COLUMNS, list = 0;
        while (list + 1 < LISTS && rest <= COLUMNS >> (list + 1))
            list++;
        uint first = atomicAdd(list_lengths[0], full + uint(rest != 0 && list == 0)), last = first + full;
        if (rest != 0 && list != 0)
            last = list_start(list) + atomicAdd(list_lengths[list], 1);
        for (uint i = 0; i < full; i++)
            write_header(first + i, e, COLUMNS);
        if (rest != 0)
            write_header(last, e, rest);
        first_tiles[e] = first;
        last_tiles[e] = last;
    }
    barrier();
    for (uint list = 0; list < LISTS; list++)
        FOR_MY(i, list_start(list + 1) - list_start(list) - list_lengths[list])
            write_header(list_start(list) + list_lengths[list] + i, 0, 0);
}

void main()
{
    uint quads = (args.experts + 3) / 4;
    FOR_MY(e, args.experts)
        counts[e] = placed[e] = 0;
    FOR_MY(list, LISTS)
        list_lengths[list] = 0;
    pick_experts(gl_WorkGroupID.x, quads);
    memoryBarrierBuffer();
    barrier();
    if (gl_LocalInvocationIndex == 0) {
        finished = atomicAdd(Shared(args.finished).v[0], 1) + 1;
        touched = 0;
    }
    barrier();
    if (finished != gl_NumWorkGroups.x)
        return;

    memoryBarrierBuffer();
    visit_picks(false);
    barrier();
    FOR_MY(e, args.experts) {
        OutWords(args.counts).v[e] = counts[e];
        atomicAdd(touched, uint(counts[e] != 0));
    }
    if (COLUMNS > 1) {
        lay_out_tiles();
        visit_picks(true);
    } else {
        barrier(); // matvec.comp needs no tiles
    }
    if (gl_LocalInvocationIndex == 0) {
        Shared(args.finished).v[0] = 0;
        atomicAdd(Shared(args.touched).v[0], touched);
    }
}
