#version 460
// Reads a word of every 64 bytes, so that the product of a later stage finds its weights in the cache. That
// product has too few workgroups to hide the wait for memory, and the stage before it leaves memory idle.
#include "common.glsl"

ARGUMENTS(dg_warm_args);

void main()
{
    uint mixed = 0;
    [[unroll]] for (uint i = 0; i < 8; i++) {
        uint line = (gl_WorkGroupID.x * 8 + i) * THREADS + gl_LocalInvocationIndex;
        mixed ^= Words(args.data).v[min(line, args.lines - 1) * 16];
    }
    // Never true, but the compiler cannot know.
    if (args.unused != 0 && mixed == args.lines)
        OutWords(args.unused).v[0] = 0;
}
