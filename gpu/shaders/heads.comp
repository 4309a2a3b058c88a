#version 460
// Norms and turns one head of 8 tokens, and stores it as queries, or as keys or values in a page.
// Workgroup (group of places, head): H query heads, G key heads, G value heads. 256 threads.
#include "common.glsl"
#include "pages.glsl"

ARGUMENTS(dg_heads_args);
SOURCE(Groups, dg_page_group, 4);

const uint HALF = WIDTH / 2, TURNS = HALF / 32, TILE_STRIDE = WIDTH + 4;
const uint QUERY = 0, KEY = 1, VALUE = 2;

shared float tile[DG_GROUP_TOKENS * TILE_STRIDE];
shared float squares[DG_GROUP_TOKENS * 32];

// Devices compute sines well only near zero. The first part of 2π is short, so that its multiples are exact.
vec2 turn(vec2 pair, float angle)
{
    precise float turns = round(angle * 0.15915494309);
    precise float reduced = (angle - turns * 6.28125) - turns * 0.0019353071796;
    float c = cos(reduced), s = sin(reduced);
    return vec2(pair.x * c - pair.y * s, pair.y * c + pair.x * s);
}

void fill_tile(dg_page_group group, uint kind, uint source_head)
{
    uint token = gl_LocalInvocationIndex / 32, lane = gl_LocalInvocationIndex % 32;
    bool present = token >= group.begin && token < group.end;
    Floats gain = Floats(kind == QUERY ? args.query_gain : args.key_gain);
    vec2 pairs[TURNS], gains[TURNS];
    float rates[TURNS], square = 0;
    [[unroll]] for (uint j = 0; j < TURNS; j++) {
        pairs[j] = vec2(0);
        gains[j] = vec2(gain.v[j * 32 + lane], gain.v[HALF + j * 32 + lane]);
        rates[j] = Floats(args.rates).v[j * 32 + lane];
    }
    for (uint part = 0; present && part < args.parts; part++) {
        uint at = part * args.part_stride + (group.row + token) * args.stride + source_head * WIDTH + lane;
        Floats source = Floats(args.projected + uint64_t(at) * 4);
        [[unroll]] for (uint j = 0; j < TURNS; j++)
            pairs[j] += vec2(source.v[j * 32], source.v[HALF + j * 32]);
    }
    [[unroll]] for (uint j = 0; j < TURNS; j++)
        square += dot(pairs[j], pairs[j]);
    squares[gl_LocalInvocationIndex] = square;
    barrier();

    square = 0;
    [[unroll]] for (uint i = 0; i < 32; i++)
        square += squares[token * 32 + i];
    float inverse = inversesqrt(square / WIDTH + args.epsilon);
    [[unroll]] for (uint j = 0; j < TURNS; j++) {
        vec2 pair = pairs[j] * inverse;
        if (kind != VALUE)
            pair = turn(pair * gains[j], float(group.position + token) * rates[j]);
        tile[token * TILE_STRIDE + j * 32 + lane] = pair.x;
        tile[token * TILE_STRIDE + HALF + j * 32 + lane] = pair.y;
    }
    barrier();
}

uint packed_pair(uint token, uint dimension, uint distance)
{
    uint at = token * TILE_STRIDE + dimension;
    return packHalf2x16(vec2(tile[at], tile[at + distance]));
}

void store_query(dg_page_group group, uint head, uint w)
{
    uint token = w / (WIDTH / 8), word = w % (WIDTH / 8);
    uvec4 values;
    [[unroll]] for (uint c = 0; c < 4; c++)
        values[c] = packed_pair(token, word * 8 + c * 2, 1);
    if (token >= group.begin && token < group.end)
        OutWords4(args.queries).v[((group.row + token) * args.heads + head) * (WIDTH / 8) + word] = values;
}

void store_fragment(dg_page_group group, uint kind, OutWords4 page, uint w)
{
    uvec4 values, kept;
    uint at;
    if (kind == KEY) {
        uint t = w % 4, g = w / 4 % 2, f = w / 8 % 8, step = w / 64;
        [[unroll]] for (uint c = 0; c < 4; c++) {
            uint token = g * 4 + f % 2 * 2 + c % 2;
            values[c] = packed_pair(token, step * 64 + t * 16 + f / 2 * 4 + c / 2 * 2, 1);
            kept[c] = token < group.begin ? ~0u : 0;
        }
        at = key_word(step, f, group.index * 2 + g, t);
    } else {
        uint g = w % 8, f = w / 8 % 4, strip = w / 32;
        [[unroll]] for (uint c = 0; c < 4; c++) {
            uint token = f / 2 * 4 + c / 2 * 2;
            values[c] = packed_pair(token, strip * 32 + g * 4 + f % 2 * 2 + c % 2, TILE_STRIDE);
            kept[c] = token + 1 < group.begin ? ~0u : token < group.begin ? 0xffffu : 0;
        }
        at = value_word(strip, group.index % 2 * 4 + f, g, group.index / 2);
    }
    if (group.begin > 0)
        values = (values & ~kept) | (page.v[at] & kept);
    page.v[at] = values;
}

void main()
{
    dg_page_group group = Groups(args.groups).v[gl_WorkGroupID.x];
    uint head = gl_WorkGroupID.y;
    uint kind = head < args.heads ? QUERY : head < args.heads + args.kv_heads ? KEY : VALUE;
    // A global layer has no value projection, and takes the raw key.
    fill_tile(group, kind, kind == VALUE && args.sliding == 0 ? head - args.kv_heads : head);

    uint page = args.sliding != 0 ? group.sliding_page : group.global_page;
    uint kv_head = head - args.heads - (kind == VALUE ? args.kv_heads : 0);
    OutWords4 target = OutWords4(head_in_page(args.pages, args.canvas_pages, page, args.kv_heads, kv_head));
    for (uint w = gl_LocalInvocationIndex; w < WIDTH; w += THREADS) {
        if (kind == QUERY)
            store_query(group, head, w);
        else
            store_fragment(group, kind, target, w);
    }
}
