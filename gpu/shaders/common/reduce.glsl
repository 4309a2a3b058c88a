// Sums and maxima over a workgroup. Every thread calls, and every thread gets the result.

// Calls take the two halves in turn, so that one barrier a call is enough.
const uint MOST_SUBGROUPS = THREADS / 4;
shared vec2 reduced[2 * MOST_SUBGROUPS];
uint reduced_at = 0;

void share_reduced(vec2 value)
{
    reduced_at = MOST_SUBGROUPS - reduced_at;
    if (subgroupElect())
        reduced[reduced_at + gl_SubgroupID] = value;
    barrier();
}

// NVIDIA's subgroupAdd() jumps over a long case for idle invocations, and every jump in a short kernel waits for code.
vec2 subgroup_sum(vec2 value)
{
    if (THREADS % gl_SubgroupSize != 0)
        return subgroupAdd(value);
    [[unroll]] for (uint span = 1; span < 128; span *= 2)
        if (span < gl_SubgroupSize)
            value += subgroupShuffleXor(value, span);
    return value;
}

vec2 workgroup_sum(vec2 value)
{
    share_reduced(subgroup_sum(value));
    vec2 sum = vec2(0);
    for (uint first = 0; first * gl_SubgroupSize < THREADS; first += gl_SubgroupSize) // a driver knows the turns
        if (first + gl_SubgroupInvocationID < gl_NumSubgroups)
            sum += reduced[reduced_at + first + gl_SubgroupInvocationID];
    return subgroup_sum(sum);
}

// A value and its index, which must be below 2^24. Of equal values the lower index is the better.
vec2 better(vec2 a, vec2 b)
{
    return b.x > a.x || (b.x == a.x && b.y < a.y) ? b : a;
}

const vec2 WORST = vec2(LOWEST, 16777216);

vec2 subgroup_best(vec2 entry)
{
    float value = subgroupMax(entry.x);
    return vec2(value, subgroupMin(entry.x == value ? entry.y : WORST.y));
}

vec2 workgroup_best(vec2 entry)
{
    share_reduced(subgroup_best(entry));
    vec2 best = WORST;
    [[dont_unroll]] for (uint i = gl_SubgroupInvocationID; i < gl_NumSubgroups; i += gl_SubgroupSize)
        best = better(best, reduced[reduced_at + i]);
    return subgroup_best(best);
}
