#version 460
// Attention in which every row sees every key, in f32 and few registers, for devices that nn_attention.comp does not
// suit. A thread has one row, and DEPTH quads of its result. All threads read the same keys and values, COLUMNS keys
// at a time, so one load serves a whole subgroup. Workgroup (rows, head and chunk of DEPTH quads).
#include "nn/nn.glsl"

ARGUMENTS(dg_nn_attention_args);

#define FOR_KEYS(i) [[unroll]] for (uint i = 0; i < COLUMNS; i++)
#define FOR_QUADS(i) [[unroll]] for (uint i = 0; i < DEPTH; i++)

uint quads;

// Rows and quads past the end repeat the last.
vec4 quad_of(uint64_t head, uint row, uint rows, uint stride, uint quad)
{
    uint64_t at = row_at(head, min(row, rows - 1), stride);
    quad = min(quad, quads - 1);
    return RAGGED ? load_quad(at, quad * 4, args.head_size) : Floats4(at).v[quad];
}

void main()
{
    uint row = workgroup_number() * THREADS + gl_LocalInvocationIndex;
    uint head = gl_WorkGroupID.y / args.chunks, first_quad = gl_WorkGroupID.y % args.chunks * DEPTH;
    uint own_head = head * args.head_size * 4, shared_head = head / args.heads_per_key * args.head_size * 4;
    quads = (args.head_size + 3) / 4;
    vec4 sums[DEPTH];
    FOR_QUADS(q)
        sums[q] = vec4(0);

    float top = LOWEST, total = 0;
    [[dont_unroll]] for (uint key = 0; key < args.key_count; key += COLUMNS) {
        float scores[COLUMNS], raised = top;
        FOR_KEYS(i)
            scores[i] = 0;
        [[dont_unroll]] for (uint q = 0; q < quads; q++) {
            vec4 query = quad_of(args.queries + own_head, row, args.rows, args.query_stride, q);
            FOR_KEYS(i)
                scores[i] += dot(query, quad_of(args.keys + shared_head, key + i, args.key_count, args.key_stride, q));
        }
        FOR_KEYS(i) {
            scores[i] *= args.scale * LOG2_E;
            raised = max(raised, scores[i]);
        }
        float shrink = exp2(top - raised);
        top = raised;
        total *= shrink;
        FOR_QUADS(q)
            sums[q] *= shrink;
        FOR_KEYS(i) {
            [[dont_flatten]] if (key + i < args.key_count) {
                float weight = exp2(scores[i] - top);
                total += weight;
                FOR_QUADS(q)
                    sums[q] += weight * quad_of(args.values + shared_head, key + i, args.key_count, args.value_stride, first_quad + q);
            }
        }
    }

    uint64_t outputs = row_at(args.outputs, row, args.heads * args.head_size) + own_head;
    FOR_QUADS(q)
        store_quad(outputs, (first_quad + q) * 4, row < args.rows ? args.head_size : 0, sums[q] / total);
}
