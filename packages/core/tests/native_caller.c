/* Writes through the capsule from threads that Python knows nothing about. */
#include <pthread.h>

#include "stepscope_recorder.h"

static void *work(void *argument) {
    const StepscopeRecorder *recorder = argument;
    StepscopeLabel *label = recorder->label_new(
        (StepscopeText){"native", 6}, (StepscopeText){"c", 1}, (StepscopeText){0}, 7, 0xff00ff00);
    for (int i = 0; i < 20000; i++) {
        StepscopeValue value = {.type = STEPSCOPE_INTEGER, .integer = i};
        recorder->write(STEPSCOPE_BEGIN, label, 0, &value);
        recorder->write(STEPSCOPE_END, label, 0, NULL);
    }
    recorder->label_free(label);
    return NULL;
}

int run(StepscopeRecorder *recorder) {
    pthread_t threads[4];
    for (int i = 0; i < 4; i++) {
        pthread_create(&threads[i], NULL, work, recorder);
    }
    for (int i = 0; i < 4; i++) {
        pthread_join(threads[i], NULL);
    }
    return (int)recorder->version;
}
