#version 460
// Cuts an image of bytes into patches: see dg_nn_patches(). Workgroup (patch).
#include "nn/nn.glsl"

ARGUMENTS(dg_nn_patches_args);

void main()
{
    uint row = workgroup_number(), area = args.side * args.side, width = args.across * args.side;
    uint corner = (row / args.across * width + row % args.across) * args.side;
    OutFloats outputs = OutFloats(row_at(args.outputs, row, 3 * area));
    for (uint i = gl_LocalInvocationIndex; i < area && row < args.rows; i += THREADS) {
        uint at = (corner + i / args.side * width + i % args.side) * 3;
        [[unroll]] for (uint colour = 0; colour < 3; colour++, at++)
            outputs.v[colour * area + i] = Words(args.pixels).v[at / 4] >> at % 4 * 8 & 255;
    }
}
