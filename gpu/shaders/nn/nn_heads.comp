#version 460
// Rounds queries, keys or values to f16, in the order in which nn_attention.comp loads them. A workgroup takes one head
// of a block of 32 rows, which has a unit of its own. A head is padded with zeros to DEPTH slots of 32 channels.
//
// The result is [head][block][slot][32 columns][4 lanes] words of 8 values. A column is a row, and a word has four
// channels from each half of the slot. If GATHERED a column is a channel, with the block's rows in the order in
// which a lane holds scores.
//
// With a WIDTH, which is then the head's size, the block passes through shared memory. On the way it takes the parts
// of a map that EPILOGUE names, and CHUNKS is RoPE's span.
#include "nn/nn.glsl"

ARGUMENTS(dg_nn_heads_args);

// Keeps the ratios of units within f32, for blocks of zeros too.
const uint LEAST_EXPONENT = 127 - 60;

const uint QUADS = (WIDTH + 15) / 16, STRIDE = QUADS * 8 + 2;

shared float peaks[THREADS / 4];
shared vec2 block[WIDTH == 0 ? 1 : DG_NN_BLOCK * STRIDE];

#define column (gl_LocalInvocationIndex / 4)
#define head (workgroup_number() % args.heads) // so that neighbours read the same rows
#define own_block (workgroup_number() / args.heads)
#define lane (gl_LocalInvocationIndex % 4)

// Rows past the end repeat the last, so that their scores raise no maximum.
uint row_of(uint place)
{
    return min(own_block * DG_NN_BLOCK + place, args.rows - 1);
}

uint64_t head_at(uint place)
{
    return row_at(args.x, row_of(place), args.x_stride) + head * args.head_size * (PACKED_SUMS ? 2 : 4);
}

void load_and_norm()
{
    vec4 held[WIDTH == 0 ? 1 : QUADS];
    float squares = 0;
    [[unroll]] for (uint i = 0; i < QUADS; i++) {
        uint channel = i * 16 + lane * 4;
        held[i] = PACKED_SUMS ? load_packed(head_at(column), channel, WIDTH) : load_quad(head_at(column), channel, WIDTH);
        squares += dot(held[i], held[i]);
    }
    squares += subgroupShuffleXor(squares, 1);
    squares += subgroupShuffleXor(squares, 2);
    float factor = (EPILOGUE & NORM) != 0 ? inversesqrt(squares / WIDTH + args.epsilon) : 1;
    [[unroll]] for (uint i = 0; i < QUADS; i++) {
        vec4 gain = (EPILOGUE & GAIN) != 0 ? load_quad(args.gain, i * 16 + lane * 4, WIDTH) : vec4(1);
        vec4 values = held[i] * factor * gain;
        block[column * STRIDE + i * 8 + lane * 2] = values.xy;
        block[column * STRIDE + i * 8 + lane * 2 + 1] = values.zw;
    }
    barrier();
}

// A thread turns two neighbouring pairs.
void rope()
{
    const uint HALF = max(CHUNKS / 4, 1), DUOS = max(WIDTH / 4, 1), TURNS = (DG_NN_BLOCK * DUOS + THREADS - 1) / THREADS;
    [[unroll]] for (uint i = 0; i < TURNS; i++) {
        uint duo = i * THREADS + gl_LocalInvocationIndex, place = duo / DUOS;
        uint low = duo % DUOS / HALF * HALF + duo % DUOS, at = place * STRIDE + low;
        Words2 turns = Words2(row_at(args.turns, row_of(place), args.turns_stride));
        vec2 cosines = uintBitsToFloat(turns.v[low]), sines = uintBitsToFloat(turns.v[low + HALF]);
        if (DG_NN_BLOCK * DUOS % THREADS == 0 || place < DG_NN_BLOCK) {
            vec2 x = block[at], y = block[at + HALF];
            block[at] = x * cosines - y * sines;
            block[at + HALF] = y * cosines + x * sines;
        }
    }
    barrier();
}

float value_at(uint place, uint channel)
{
    if (WIDTH != 0)
        return channel < WIDTH ? block[place * STRIDE + channel / 2][channel % 2] : 0;
    return channel < args.head_size ? Floats(head_at(place)).v[channel] : 0;
}

vec4 half_word(uint slot, uint which)
{
    if (GATHERED) {
        uint place = which * 16 + lane * 2, channel = slot * 32 + column;
        return vec4(value_at(place, channel), value_at(place + 1, channel), value_at(place + 8, channel),
                    value_at(place + 9, channel));
    }
    uint channel = slot * 32 + which * 16 + lane * 4;
    if (WIDTH == 0)
        return load_quad(head_at(column), channel, args.head_size);
    uint at = column * STRIDE + channel / 2;
    return slot * 2 + which < QUADS ? vec4(block[at], block[at + 1]) : vec4(0);
}

void main()
{
    uint blocks = (args.rows + DG_NN_BLOCK - 1) / DG_NN_BLOCK, number = head * blocks + own_block;
    if (own_block >= blocks)
        return;
    if (WIDTH != 0)
        load_and_norm();
    if ((EPILOGUE & ROPE) != 0)
        rope();
    // A head without a WIDTH may be too long for registers, and is read twice.
    vec4 held[WIDTH == 0 ? 1 : 2 * DEPTH];
    float peak = 0;
    [[unroll]] for (uint i = 0; i < 2 * DEPTH; i++) {
        held[WIDTH == 0 ? 0 : i] = half_word(i / 2, i % 2);
        peak = max(peak, peak_of(held[WIDTH == 0 ? 0 : i]));
    }
    peak = subgroupMax(peak);
    if (subgroupElect())
        peaks[gl_SubgroupID] = peak;
    barrier();
    for (uint i = 0; i < gl_NumSubgroups; i++)
        peak = max(peak, peaks[i]);
    uint exponent = max(exponent_of(peak), LEAST_EXPONENT);
    [[unroll]] for (uint slot = 0; slot < DEPTH; slot++) {
        vec4 low = WIDTH == 0 ? half_word(slot, 0) : held[WIDTH == 0 ? 0 : 2 * slot];
        vec4 high = WIDTH == 0 ? half_word(slot, 1) : held[WIDTH == 0 ? 0 : 2 * slot + 1];
        OutWords4(args.halves).v[(number * DEPTH + slot) * THREADS + gl_LocalInvocationIndex] =
            uvec4(pack_halves(low * per_unit(exponent)), pack_halves(high * per_unit(exponent)));
    }
    if (gl_LocalInvocationIndex == 0)
        OutFloats(args.units).v[number] = unit_of(exponent);
}
