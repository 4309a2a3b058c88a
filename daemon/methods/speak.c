/* `speak`: from options to a job. */
#include <sys/param.h>

#include "daemon/engine/model_files.h"
#include "daemon/jobs/speak_job.h"
#include "daemon/methods/methods.h"

enum { MOST_PHONEME_BYTES = 16 << 10 };           /* without `stream` */
enum { SYMBOL_BYTES = 4 * DG_FRAME_SAMPLES * 2 }; /* of sound; speech takes under three frames a symbol */

static int read_voice(struct dg_voice_mix *mix, const struct dg_voices *voices, struct dg_request *request)
{
    struct dg_error error;
    const struct dg_option_value *names = &request->options[DG_OPTION_VOICE];
    *mix = (struct dg_voice_mix){{voices->all}, 1};
    return names->given && dg_voices_mix(mix, voices, names->text, &error)
               ? dg_refuse_for(&request->fault, &error)
               : 0;
}

static int read_speed(double *speed, struct dg_request *request)
{
    const struct dg_option_value *option = &request->options[DG_OPTION_SPEED];
    *speed = option->given ? option->real : 1;
    if (*speed >= DG_LEAST_SPEED && *speed <= DG_MOST_SPEED)
        return 0;
    return dg_refuse(&request->fault, DG_CODE_BAD_REQUEST, "speed must be from %g to %g", DG_LEAST_SPEED,
                     DG_MOST_SPEED);
}

static int read_phonemes(struct dg_buffer *ids, const struct dg_voices *voices, struct dg_request *request)
{
    struct dg_string phonemes = request->options[DG_OPTION_PHONEMES].text;
    if (dg_request_require(request, DG_OPTION_PHONEMES))
        return -1;
    if (!request->stream && phonemes.length > MOST_PHONEME_BYTES)
        return dg_refuse(&request->fault, DG_CODE_BAD_REQUEST, "phonemes of over %d bytes need stream",
                         MOST_PHONEME_BYTES);
    dg_symbols_encode(ids, voices, phonemes);
    if (ids->failed)
        return dg_refuse_for_memory(&request->fault);
    return ids->size ? 0
                     : dg_refuse(&request->fault, DG_CODE_BAD_REQUEST,
                                 "phonemes has no symbol that a voice can read");
}

int dg_method_speak(struct dg_request *request)
{
    const struct dg_network_file *file = &request->files->networks[DG_SPEECH];
    struct dg_voice_mix mix;
    struct dg_buffer ids = {0};
    double speed;
    bool failed = dg_network_require(file, &request->fault) || read_voice(&mix, file->description, request) ||
                  read_speed(&speed, request) || read_phonemes(&ids, file->description, request);
    request->job_bytes += ids.size;
    if (!failed && !request->stream)
        request->job_bytes +=
            MIN((size_t)((double)ids.size * SYMBOL_BYTES / speed), DG_MOST_RESULT_SOUND_BYTES);
    failed = failed || dg_request_set_net_job(request, dg_speak_job_create(&ids, &mix, (float)speed));
    dg_buffer_free(&ids);
    return failed ? -1 : 0;
}
