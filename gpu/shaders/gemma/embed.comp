#version 460
// Starts a row's residual from its token or vector and its self-conditioning, and norms it for the first layer.
#include "gemma/gemma.glsl"
#include "common/row.glsl"
#include "matmul/weights.glsl"

ARGUMENTS(dg_embed_args);

void main()
{
    uint at = gl_WorkGroupID.x * ROW_QUADS;
    dg_token_row row = TokenRows(args.rows).v[gl_WorkGroupID.x];
    vec4 x[QUADS];
    float squares = 0;
    FOR_MY_QUADS(i, quad) {
        if (row.token >= DG_SOFT_TOKEN)
            x[i] = Floats4(args.vectors).v[(row.token - DG_SOFT_TOKEN) * ROW_QUADS + quad];
        else
            x[i] = look_up(args.embedding, WIDTH / DG_STEP_VALUES, row.token, quad) * sqrt(float(WIDTH));
        if (row.state != DG_NONE)
            x[i] += sum_parts(args.conditioning, args.parts, args.part_stride, at + quad);
        squares += dot(x[i], x[i]);
    }
    float mean = workgroup_sum(vec2(squares, 0)).x / WIDTH;
    float scale = row.denoising != 0 ? inversesqrt(mean + args.epsilon) : 1;
    float inverse = scale * inversesqrt(mean * scale * scale + args.epsilon);
    FOR_MY_QUADS(i, quad) {
        OutFloats4(args.residual).v[at + quad] = x[i] * scale;
        OutWords2(args.normed).v[at + quad] = pack_halves(x[i] * inverse * gain_at(args.gains, 0, quad));
        OutWords2(args.router_input).v[at + quad] = pack_halves(x[i] * inverse * gain_at(args.gains, 1, quad));
    }
}
