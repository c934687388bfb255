/* A native library that uses NVTX through NVIDIA's headers, as NCCL and cuDF do. */
#include <nvtx3/nvToolsExt.h>

#include <pthread.h>
#include <stdio.h>

static nvtxEventAttributes_t event(const char *message) {
    return (nvtxEventAttributes_t){.version = NVTX_VERSION,
                                   .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
                                   .messageType = NVTX_MESSAGE_TYPE_ASCII,
                                   .message.ascii = message};
}

/* Returns the depths that NVTX reports for an inner push and an unmatched pop, as two digits. */
int use_every_call(void) {
    nvtxRangePushA("narrow");
    int depth = nvtxRangePushW(L"wide \u00e9\u4e2d\U0001F680");
    nvtxMarkA("mark");
    nvtxRangePop();
    nvtxRangePop();
    int unmatched = nvtxRangePop();
    nvtxRangeEnd(nvtxRangeStartA("started"));

    nvtxDomainHandle_t domain = nvtxDomainCreateW(L"lib");
    nvtxDomainNameCategoryA(domain, 3, "io");
    nvtxEventAttributes_t full = event(NULL);
    full.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
    full.message.registered = nvtxDomainRegisterStringA(domain, "registered");
    full.category = 3;
    full.colorType = NVTX_COLOR_ARGB;
    full.color = 0xFF112233;
    full.payloadType = NVTX_PAYLOAD_TYPE_FLOAT;
    full.payload.fValue = 0.5f;
    nvtxDomainRangePushEx(domain, &full);
    nvtxDomainRangePop(nvtxDomainCreateA("lib"));
    return 10 * depth - unmatched;
}

/* With more names than a thread's cache holds, inside a range whose own name must outlive them. */
static void *work(void *unused) {
    nvtxDomainHandle_t domain = nvtxDomainCreateA("threads");
    nvtxEventAttributes_t outer = event("outer");
    nvtxDomainRangePushEx(domain, &outer);
    for (int i = 0; i < 2000; i++) {
        char name[32];
        snprintf(name, sizeof name, "item %d", i);
        nvtxEventAttributes_t inner = event(name);
        nvtxDomainRangePushEx(domain, &inner);
        nvtxDomainRangePop(domain);
    }
    nvtxDomainRangePop(domain);
    return NULL;
}

void use_threads(void) {
    pthread_t threads[4];
    for (int i = 0; i < 4; i++) {
        pthread_create(&threads[i], NULL, work, NULL);
    }
    for (int i = 0; i < 4; i++) {
        pthread_join(threads[i], NULL);
    }
}

int main(void) {
    use_every_call();
    use_threads();
    puts("unharmed");
    return 0;
}
