/* How a left-to-right model steps through a reply: a token at a time. */
#include "daemon/generation_internal.h"

void dg_decoding_begin(struct dg_job *job, uint32_t room)
{
    dg_generation_set_room(dg_generation_of(job), room);
}

void dg_decoding_fill(struct dg_job *job, struct dg_segment *segment)
{
    dg_decoder_fill_segment(dg_generation_of(job)->decoder, segment);
}

enum dg_turn dg_decoding_absorb(struct dg_job *job)
{
    struct dg_generation *generation = dg_generation_of(job);
    struct dg_guide *guide = generation->guide;
    struct dg_error error;
    if (job->fault.code)
        return DG_TURN_FINISH;
    if (dg_decoder_advance(generation->decoder, &error))
        return dg_generation_fail(job, &error);
    if (!guide)
        return dg_generation_take_tokens(generation, &generation->decoder->token, 1);

    struct dg_passage passage = {0};
    enum dg_turn turn = guide->ops->follow(guide, generation->decoder, &passage, &error)
                            ? dg_generation_fail(job, &error)
                            : dg_generation_take_passage(generation, &passage);
    dg_tokens_free(&passage.tokens);
    dg_tokens_free(&passage.shown);
    return turn;
}
