#version 460
// A whole LSTM. Workgroup (slice of 32 cells, direction). WIDTH is the number of cells, padded to whole steps.
//
// One compute unit can cache the weights of a slice, but not of all. So at each row a workgroup works out its own slice,
// and waits for the others to appear in the outputs, which start as DG_NN_UNWRITTEN. Vulkan does not promise that
// workgroups run at once: one that has waited too long starts again, and does every slice, to the same bits.
#extension GL_KHR_memory_scope_semantics : require
#include "nn/nn.glsl"
#include "nn/strip.glsl"

ARGUMENTS(dg_nn_lstm_args);

const uint STEPS = WIDTH / DG_STEP_VALUES, SLICE = DG_STRIP_ROWS;
#define thread gl_LocalInvocationIndex
#define direction gl_WorkGroupID.y
#define RELAXED gl_ScopeDevice, 0, 0

shared float hidden[2 * WIDTH], memory[WIDTH]; // rows take the halves of `hidden` in turn
shared float shares[4 * STEPS * SLICE];        // by gate, step and cell
shared bool gave_up;

vec4 multiply_quad(vec4 sums, uint q, uint first)
{
    uint at = first + q * 4;
    return add_block(sums, held_block(0, q), vec4(hidden[at], hidden[at + 1], hidden[at + 2], hidden[at + 3]));
}

// Teams share out the steps of the slice's four strips.
void multiply_slice(uint slice, uint side)
{
    [[dont_unroll]] for (uint share = thread / 32; share < 4 * STEPS; share += THREADS / 32) {
        uint strip = (direction * 4 + share / STEPS) * (args.cells / SLICE) + slice, step = share % STEPS, lane = thread % 32;
        vec4 sums = vec4(0);
        hold_step(0, strip_at(args.weights, strip, STEPS), step, STEPS, lane);
        UP_TO_4(q, 4, sums = multiply_quad(sums, q, side + step * DG_STEP_VALUES + lane % 4 * 16))
        shares[share * SLICE + lane] = over_four_lanes(sums)[lane % 4];
    }
}

uint output_of(uint row, uint cell)
{
    return (row * 2 + direction) * args.cells + cell;
}

void advance_slice(uint slice, uint row, uint side)
{
    uint cell = slice * SLICE + thread;
    vec4 gates = vec4(0);
    if (thread < SLICE)
        [[unroll]] for (uint gate = 0; gate < 4; gate++)
            gates[gate] = Floats(args.gates).v[row * args.gate_stride + (direction * 4 + gate) * args.cells + cell];
    barrier();
    multiply_slice(slice, side);
    barrier();
    if (thread >= SLICE)
        return;
    [[unroll]] for (uint share = 0; share < 4 * STEPS; share++)
        gates[share / STEPS] += shares[share * SLICE + thread];
    vec4 open = sigmoid(gates);
    memory[cell] = open.z * memory[cell] + open.x * hyperbolic_tangent(gates).w;
    float result = open.y * hyperbolic_tangent(vec4(memory[cell])).x;
    hidden[WIDTH - side + cell] = result;
    atomicStore(OutWords(args.outputs).v[output_of(row, cell)], floatBitsToUint(result), RELAXED);
}

void await_cell(uint row, uint cell, uint side)
{
    uint bits, tries = 0;
    do
        bits = atomicLoad(OutWords(args.outputs).v[output_of(row, cell)], RELAXED);
    while (bits == DG_NN_UNWRITTEN && ++tries < args.patience);
    hidden[WIDTH - side + cell] = uintBitsToFloat(bits);
    if (bits == DG_NN_UNWRITTEN)
        gave_up = true;
}

// Does those slices for every row, unless it gives up.
bool run(uint first, uint end)
{
    barrier();
    gave_up = false;
    for (uint cell = thread; cell < WIDTH; cell += THREADS)
        hidden[cell] = hidden[WIDTH + cell] = memory[cell] = 0;
    for (uint n = 0; n < args.rows; n++) {
        uint row = direction == 0 ? n : args.rows - 1 - n, side = n % 2 * WIDTH;
        for (uint slice = first; slice < end; slice++)
            advance_slice(slice, row, side);
        // The first threads are busy with the workgroup's own cells.
        for (uint cell = THREADS - 1 - thread; cell < args.cells; cell += THREADS)
            if (cell / SLICE < first || cell / SLICE >= end)
                await_cell(row, cell, side);
        barrier();
        if (gave_up)
            return false;
    }
    return true;
}

void main()
{
    uvec2 slices = gl_WorkGroupID.x + uvec2(0, 1);
    [[dont_unroll]] while (!run(slices.x, slices.y))
        slices = uvec2(0, args.cells / SLICE);
}
