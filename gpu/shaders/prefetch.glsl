// Steps of packed weights held in registers between their load and their use. The includer sets SLOTS.
// Slots and fragments must be constants once loops are unrolled.

uvec4 held_low[SLOTS * LOW_PLANES];
uvec4 held_high[SLOTS], held_wide[SLOTS];
uvec2 held_narrow[SLOTS];

// `wide_step` is any step with the same wide scales. Calls that agree on it share the load.
void hold_step(uint slot, uint64_t strip, uint step, uint wide_step, uint steps, uint lane)
{
    Words4 low = Words4(strip + low_offset(step, lane));
    [[unroll]] for (uint plane = 0; plane < LOW_PLANES; plane++)
        held_low[slot * LOW_PLANES + plane] = low.v[plane * 32];
    if (HIGH_BITS == 1)
        held_high[slot].xy = Words2(strip + high_offset(step, lane)).v[0];
    if (HIGH_BITS == 2)
        held_high[slot] = Words4(strip + high_offset(step, lane)).v[0];
    held_wide[slot] = load_wide(strip, wide_step, steps, lane);
    held_narrow[slot] = load_narrow(strip, step, lane);
}

void move_held(uint slot, uint from)
{
    [[unroll]] for (uint plane = 0; plane < LOW_PLANES; plane++)
        held_low[slot * LOW_PLANES + plane] = held_low[from * LOW_PLANES + plane];
    held_high[slot] = held_high[from];
    held_wide[slot] = held_wide[from];
    held_narrow[slot] = held_narrow[from];
}

Fragment held_fragment(uint slot, uint f)
{
    uint words[8];
    [[unroll]] for (uint i = 0; i < FRAGMENT_WORDS; i++) {
        uint word = f * FRAGMENT_WORDS + i;
        words[i] = held_low[slot * LOW_PLANES + word / 4][word % 4];
    }
    return decode(words, held_high[slot][high_word(f)], scales_of(held_wide[slot], held_narrow[slot], f % 2), f);
}
