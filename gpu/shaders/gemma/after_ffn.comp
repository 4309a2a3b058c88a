#version 460
// Ends a layer: mixes a row's experts, adds them and the dense FFN to its residual, and norms that for the
// next layer, or for the head.
#include "gemma/gemma.glsl"
#include "common/row.glsl"

ARGUMENTS(dg_after_ffn_args);

shared uint helped_rows[EXPERTS_USED];

// Only a missed pick asks the host, since that is a trip over the bus.
void find_helped()
{
    uint i = gl_LocalInvocationIndex, pick = gl_WorkGroupID.x * EXPERTS_USED + i;
    if (i < EXPERTS_USED) {
        helped_rows[i] = DG_NONE;
        if (Words(args.picks).v[pick] >= args.resident)
            helped_rows[i] = Words(args.helped_rows).v[pick];
    }
    barrier();
}

vec4 mix_experts(uint quad)
{
    vec4 sum = vec4(0);
    [[unroll]] for (uint i = 0; i < EXPERTS_USED; i++) {
        uint pick = gl_WorkGroupID.x * EXPERTS_USED + i;
        float weight = Floats(args.pick_weights).v[pick];
        vec4 weighted = unpack_sums(Words2(args.experts).v[pick * ROW_QUADS + quad], weight);
        if (SPILLS)
            if (helped_rows[i] != DG_NONE)
                weighted = Floats4(args.helped).v[helped_rows[i] * ROW_QUADS + quad] * weight;
        precise vec4 added = sum + weighted; // rounds alike whether or not any could be helped
        sum = added;
    }
    return sum;
}

vec4 early_gain(uint64_t gains, uint index, uint quad)
{
    return uintBitsToFloat(Early4(gains).v[index * ROW_QUADS + quad]);
}

void main()
{
    uint at = gl_WorkGroupID.x * ROW_QUADS;
    dg_token_row row = TokenRows(args.rows).v[gl_WorkGroupID.x];
    vec4 dense[QUADS], experts[QUADS], x[QUADS], gains[QUADS][3];
    vec2 squares = vec2(0);
    if (SPILLS)
        find_helped();
    // A gain is loaded one sum before its use, so that two workgroups fit a compute unit's registers.
    FOR_MY_QUADS(i, quad) {
        uvec2 first = Early2(args.dense).v[at + quad];
        experts[i] = mix_experts(quad);
        [[unroll]] for (uint n = 0; n < 2; n++)
            gains[i][n] = gain_at(args.gains, n, quad);
        dense[i] = unpack_sums(first) +
                   sum_parts(args.dense + args.part_stride * 2, args.parts - 1, args.part_stride, at + quad);
        squares += vec2(dot(dense[i], dense[i]), dot(experts[i], experts[i]));
        x[i] = OutFloats4(args.residual).v[at + quad];
        gains[i][2] = early_gain(args.gains, 2, quad);
    }
    vec2 inverses = inverse_rms(squares, args.epsilon);

    vec4 added[QUADS];
    float square = 0;
    FOR_MY_QUADS(i, quad) {
        added[i] = dense[i] * gains[i][0] * inverses.x + experts[i] * gains[i][1] * inverses.y;
        square += dot(added[i], added[i]);
        gains[i][0] = early_gain(args.next_gains, 0, quad);
        gains[i][1] = early_gain(args.next_gains, 1 - args.last_layer, quad);
    }
    float inverse = inverse_rms(square, args.epsilon);

    square = 0;
    FOR_MY_QUADS(i, quad) {
        x[i] += added[i] * gains[i][2] * inverse;
        x[i] *= row.denoising != 0 ? args.decoder_scale : args.encoder_scale;
        OutFloats4(args.residual).v[at + quad] = x[i];
        square += dot(x[i], x[i]);
    }
    inverse = inverse_rms(square, args.epsilon);

    uint target = args.last_layer != 0 ? row.result : gl_WorkGroupID.x;
    if (target != DG_NONE)
        FOR_MY_QUADS(i, quad) {
            OutWords2(args.normed).v[target * ROW_QUADS + quad] = pack_halves(x[i] * gains[i][0] * inverse);
            OutWords2(args.router_input).v[at + quad] = pack_halves(x[i] * gains[i][1] * inverse);
        }
}
