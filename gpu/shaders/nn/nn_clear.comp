#version 460
// Fills memory with one word.
#include "nn/nn.glsl"

ARGUMENTS(dg_nn_clear_args);

void main()
{
    for (uint i = gl_GlobalInvocationID.x; i < args.count; i += gl_NumWorkGroups.x * THREADS)
        OutWords(args.values).v[i] = args.word;
}
