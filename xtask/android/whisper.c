// Transcribes a file as whisper.rn's binding does. Usage: whisper-rn MODEL SPEECH.wav
//
// It is part of the library, which exports none of whisper.cpp's functions.

#include <stdint.h>
#include <stdio.h>

#include "whisper.h"

enum { WAV_HEADER_BYTES = 44, MAX_SAMPLES = 30 * WHISPER_SAMPLE_RATE };

__attribute__((visibility("default"))) int main(int count, char **arguments) {
    static float samples[MAX_SAMPLES];
    FILE *speech = count == 3 ? fopen(arguments[2], "rb") : NULL;
    if (!speech || fseek(speech, WAV_HEADER_BYTES, SEEK_SET)) return 2;
    int length = 0;
    for (int16_t sample; length < MAX_SAMPLES && fread(&sample, sizeof sample, 1, speech);)
        samples[length++] = sample / 32768.0f;

    struct whisper_context *context =
        whisper_init_from_file_with_params(arguments[1], whisper_context_default_params());
    if (!context) return 1;
    struct whisper_full_params options = whisper_full_default_params(WHISPER_SAMPLING_GREEDY);
    options.n_threads = 1;
    options.audio_ctx = 256;
    options.temperature_inc = 0;
    if (whisper_full(context, options, samples, length)) return 1;
    for (int segment = 0; segment < whisper_full_n_segments(context); segment++)
        puts(whisper_full_get_segment_text(context, segment));
    whisper_print_timings(context);
    whisper_free(context);
    return 0;
}
