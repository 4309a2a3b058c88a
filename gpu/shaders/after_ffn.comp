#version 460
// Ends a layer: mixes a row's experts, adds them and the dense FFN to its residual, and norms that for the
// next layer, or for the head.
#include "common.glsl"
#include "row.glsl"

ARGUMENTS(dg_after_ffn_args);

vec4 mix_experts(uint quad)
{
    vec4 sum = vec4(0);
    for (uint first = 0; first < args.used; first += 8) {
        [[unroll]] for (uint i = 0; i < 8; i++) {
            uint pick = gl_WorkGroupID.x * args.used + min(first + i, args.used - 1);
            float weight = Floats(args.pick_weights).v[pick];
            sum += unpack_sums(Words2(args.experts).v[pick * ROW_QUADS + quad]) * (first + i < args.used ? weight : 0);
        }
    }
    return sum;
}

void main()
{
    uint at = gl_WorkGroupID.x * ROW_QUADS;
    dg_token_row row = TokenRows(args.rows).v[gl_WorkGroupID.x];
    vec4 dense[QUADS], experts[QUADS];
    vec2 squares = vec2(0);
    FOR_MY_QUADS(i, quad) {
        experts[i] = mix_experts(quad);
        dense[i] = sum_parts(args.dense, args.parts, args.part_stride, at + quad);
        squares += vec2(dot(dense[i], dense[i]), dot(experts[i], experts[i]));
        dense[i] *= gain_at(args.gains, 0, quad);
        experts[i] *= gain_at(args.gains, 1, quad);
    }
    vec2 inverses = inverse_rms(squares, args.epsilon);

    vec4 added[QUADS], x[QUADS];
    float square = 0;
    FOR_MY_QUADS(i, quad) {
        x[i] = OutFloats4(args.residual).v[at + quad];
        added[i] = dense[i] * inverses.x + experts[i] * inverses.y;
        square += dot(added[i], added[i]);
        added[i] *= gain_at(args.gains, 2, quad);
    }
    float inverse = inverse_rms(square, args.epsilon);

    square = 0;
    FOR_MY_QUADS(i, quad) {
        x[i] = (x[i] + added[i] * inverse) * (row.denoising != 0 ? args.decoder_scale : args.encoder_scale);
        OutFloats4(args.residual).v[at + quad] = x[i];
        square += dot(x[i], x[i]);
        x[i] *= gain_at(args.next_gain, 0, quad);
    }
    inverse = inverse_rms(square, args.epsilon);

    uint target = args.last_layer != 0 ? row.result : gl_WorkGroupID.x;
    if (target != DG_NONE)
        FOR_MY_QUADS(i, quad)
            OutWords2(args.normed).v[target * ROW_QUADS + quad] = pack_halves(x[i] * inverse);
}
