/* Judges a value by a JSON Schema, straight from the keywords' definitions. It shares no code with model/. */
#ifndef DG_TESTS_FUZZ_VALIDATOR_H
#define DG_TESTS_FUZZ_VALIDATOR_H

#include <jansson.h>
#include <stdbool.h>

/* `schema` is one that compiled with nothing left out. In a call, `nullable` counts. */
bool fits_schema(json_t *value, json_t *schema, bool in_call);

#endif
