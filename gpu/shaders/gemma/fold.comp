#version 460
// Multiplies the router's rows, as f32, with the matrix of attention's output: see gpu/gemma/router.h.
// Workgroup (step, strip) of the result, and a thread has two fragments: 4 experts by 4 columns.
// Without a scale it only finds the largest value.
#include "gemma/gemma.glsl"
#include "matmul/weights.glsl"

ARGUMENTS(dg_fold_args);

void main()
{
    uint lane = gl_LocalInvocationIndex % 32, q = gl_LocalInvocationIndex / 32, steps = gl_NumWorkGroups.x;
    uint quad = gl_WorkGroupID.x * 16 + lane % 4 * 4 + q, first = gl_WorkGroupID.y * DG_STRIP_ROWS + lane / 4 * 4;
    mat4 sums = mat4(0);
    [[dont_unroll]] for (uint rows = 0; rows < args.hidden / 4; rows++) {
        Block block = load_block(strip_at(args.output_matrix, rows / 8, steps), steps, rows % 8, quad);
        Fragment upper = block_fragment(block, quad, 0), lower = block_fragment(block, quad, 1);
        mat4 weights = mat4(fragment_row(upper, 0), fragment_row(upper, 1), fragment_row(lower, 0), fragment_row(lower, 1));
        [[unroll]] for (uint i = 0; i < 4; i++)
            sums[i] += weights * Floats4(args.router).v[(first + i) * (args.hidden / 4) + rows];
    }
    uint64_t step = args.folded + (gl_WorkGroupID.y * steps + gl_WorkGroupID.x) * DG_STEP_BYTES(DG_F16);
    [[unroll]] for (uint p = 0; p < 2; p++) {
        vec4 even = sums[2 * p], odd = sums[2 * p + 1], most = max(abs(even), abs(odd));
        if (args.scale == 0)
            atomicMax(OutWords(args.peak).v[0], floatBitsToUint(max(max(most.x, most.y), max(most.z, most.w))));
        else
            OutWords4(step).v[(2 * q + p) * 32 + lane] =
                uvec4(pack_halves(even * args.scale), pack_halves(odd * args.scale)).xzyw;
    }
}
