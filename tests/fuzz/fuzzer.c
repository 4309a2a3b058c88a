/* libFuzzer's entry. $DG_FUZZ_TARGET chooses the target. */
#include <stdlib.h>
#include <string.h>

#include "tests/fuzz/target.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    static const struct fuzz_target *target;
    if (!target) {
        const char *name = getenv("DG_FUZZ_TARGET");
        for (target = fuzz_targets; name && target && strcmp(target->name, name) != 0;)
            target = target->next;
        REQUIRE(name && target);
    }
    target->run((struct dg_string){(const char *)bytes, size});
    return 0;
}
