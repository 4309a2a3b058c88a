// The sums of nn_few_rows.comp without the matrix unit: each lane multiplies its weights by every row.

vec4 totals[COLUMNS];

void share_squares()
{
    float squares[COLUMNS];
    [[unroll]] for (uint row = 0; row < COLUMNS; row++)
        squares[row] = 0;
    for (uint quad = thread; quad < args.steps * 16; quad += THREADS)
        [[unroll]] for (uint row = 0; row < COLUMNS; row++) {
            vec4 values = input_at(row, quad);
            squares[row] += dot(values, values);
        }
    [[unroll]] for (uint row = 0; row < COLUMNS; row++) {
        float sum = subgroupAdd(squares[row]);
        if (subgroupElect())
            shared_squares[gl_SubgroupID * COLUMNS + row] = sum;
    }
}

void begin_sums(uint step)
{
    if (DOES(NORM))
        share_squares();
    [[unroll]] for (uint row = 0; row < COLUMNS; row++)
        totals[row] = vec4(0);
}

void add_quad(uint slot, uint q, uint quad)
{
    mat4 block = held_block(slot, q);
    vec4 gain = DOES(GAIN) ? Floats4(args.gain).v[quad + q] : vec4(1);
    [[unroll]] for (uint row = 0; row < COLUMNS; row++)
        totals[row] = add_block(totals[row], block, input_at(row, quad + q) * gain);
}

void add_step(uint slot, uint step)
{
    UP_TO_4(q, 4, add_quad(slot, q, step * 16 + thread % 4 * 4))
}

void share_sums()
{
    [[unroll]] for (uint row = 0; row < COLUMNS; row++) {
        vec4 total = over_four_lanes(totals[row]);
        if (thread % 4 == 0)
            shared_sums[row * THREADS / 4 + thread / 4] = total;
    }
}
