#version 460
// Adds the normed attention output to a row's residual, norms that for the two FFNs, and routes the row.
#include "gemma/gemma.glsl"
#include "common/row.glsl"

ARGUMENTS(dg_after_attention_args);
#include "gemma/route.glsl"

void main()
{
    uint at = gl_WorkGroupID.x * ROW_QUADS;
    vec4 x[QUADS], added[QUADS], gains[QUADS][3];
    vec2 squares = vec2(0);
    FOR_MY_QUADS(i, quad) {
        x[i] = OutFloats4(args.residual).v[at + quad];
        [[unroll]] for (uint n = 0; n < 3; n++)
            gains[i][n] = gain_at(args.gains, n, quad);
    }
    load_scores();
    FOR_MY_QUADS(i, quad) {
        added[i] = sum_parts(args.projected, args.parts, ROW_QUADS * 4 * gl_NumWorkGroups.x, at + quad);
        squares += vec2(dot(x[i], x[i]), dot(added[i], added[i]));
    }
    vec2 inverses = inverse_rms(squares, args.epsilon);

    float square = 0;
    FOR_MY_QUADS(i, quad) {
        x[i] += added[i] * inverses.y * gains[i][0];
        OutFloats4(args.residual).v[at + quad] = x[i];
        square += dot(x[i], x[i]);
    }
    float inverse = inverse_rms(square, args.epsilon);

    uvec2 for_experts[QUADS];
    FOR_MY_QUADS(i, quad) {
        for_experts[i] = pack_halves(x[i] * inverse * gains[i][2]);
        OutWords2(args.normed).v[at + quad] = pack_halves(x[i] * inverse * gains[i][1]);
        OutWords2(args.normed).v[gl_NumWorkGroups.x * ROW_QUADS + at + quad] = for_experts[i];
    }
    // The host may multiply a missed expert itself.
    if (route(vec2(1 / inverses.x, inverses.y) * inverse) && args.host_inputs != 0)
        FOR_MY_QUADS(i, quad)
            OutWords2(args.host_inputs).v[at + quad] = for_experts[i];
}
