#version 460
// Attention for rows that each have a range of keys, as in a KV cache, all in f32. Workgroup (row, head). Groups of
// COLUMNS lanes share out the keys, and each lane has DEPTH quads of the head.
#include "nn/nn.glsl"
#include "common/reduce.glsl"

ARGUMENTS(dg_nn_attention_args);

#define FOR_MY_QUADS(i, channel) \
    [[unroll]] for (uint i = 0, channel = thread % COLUMNS * 4; i < DEPTH; i++, channel += COLUMNS * 4)

shared vec4 shares[THREADS];

// Adds up the groups' sums of one quad, and stores it. With gl_SubgroupSize, NVK would keep the sums in memory.
void store_sum(vec4 sum, uint thread, uint64_t outputs, uint channel)
{
    for (uint span = COLUMNS; span < SUBGROUP; span *= 2)
        sum += subgroupShuffleXor(sum, span);
    barrier();
    shares[thread] = sum;
    barrier();
    if (thread >= COLUMNS)
        return;
    for (uint i = 1; i < THREADS / SUBGROUP; i++)
        sum += shares[i * SUBGROUP + thread];
    store_quad(outputs, channel, args.head_size, sum);
}

void main()
{
    uint thread = gl_SubgroupID * gl_SubgroupSize + gl_SubgroupInvocationID, row = workgroup_number();
    if (row >= args.rows)
        return;
    uint own_head = gl_WorkGroupID.y * args.head_size * 4, shared_head = gl_WorkGroupID.y / args.heads_per_key * args.head_size * 4;
    uint first = index_of(Floats(args.ranges).v[row * args.range_stride], args.key_count);
    uint end = index_of(Floats(args.ranges).v[row * args.range_stride + 1], args.key_count);
    vec4 query[DEPTH], sums[DEPTH];
    FOR_MY_QUADS(i, channel) {
        query[i] = load_quad(row_at(args.queries, row, args.query_stride) + own_head, channel, args.head_size);
        sums[i] = vec4(0);
    }

    float top = LOWEST, total = 0;
    // Each turn loads the next one's key and value, so that the two wait together.
    vec4 keys[DEPTH], values[DEPTH];
    uint key = first + thread / COLUMNS;
    FOR_MY_QUADS(i, channel) {
        keys[i] = load_quad(row_at(args.keys, key, args.key_stride) + shared_head, channel, key < end ? args.head_size : 0);
        values[i] = load_quad(row_at(args.values, key, args.value_stride) + shared_head, channel, key < end ? args.head_size : 0);
    }
    while (key < end) {
        key += THREADS / COLUMNS;
        uint count = key < end ? args.head_size : 0;
        float score = 0;
        FOR_MY_QUADS(i, channel) {
            score += dot(query[i], keys[i]);
            keys[i] = load_quad(row_at(args.keys, key, args.key_stride) + shared_head, channel, count);
        }
        [[unroll]] for (uint span = 1; span < COLUMNS; span *= 2)
            score += subgroupShuffleXor(score, span);
        score *= args.scale * LOG2_E;
        float raised = max(top, score), shrink = exp2(top - raised), weight = exp2(score - raised);
        top = raised;
        total = total * shrink + weight;
        FOR_MY_QUADS(i, channel) {
            sums[i] = sums[i] * shrink + values[i] * weight;
            values[i] = load_quad(row_at(args.values, key, args.value_stride) + shared_head, channel, count);
        }
    }

    float shrink = exp2(top - workgroup_best(vec2(top, 0)).x);
    total = workgroup_sum(vec2(total * shrink, 0)).x / COLUMNS;
    uint64_t outputs = row_at(args.outputs, row, args.heads * args.head_size) + own_head;
    FOR_MY_QUADS(i, channel)
        store_sum(sums[i] * (first < end ? shrink / total : 0), thread, outputs, channel);
}
