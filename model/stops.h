/* Finds stop strings in text that arrives in pieces, in time linear in the text for each string. */
#ifndef DG_MODEL_STOPS_H
#define DG_MODEL_STOPS_H

#include "model/value.h"

struct dg_stops {
    struct dg_stop *stops;
    size_t count;
    size_t found; /* which one dg_stops_find() met */
};

/* Copies the strings, each of 1 to 65,535 bytes, into `arena`. Returns false when memory runs out. */
bool dg_stops_init(struct dg_stops *stops, const struct dg_string *strings, size_t count,
                   struct dg_arena *arena);

/* Reads on through `text` until a stop string is complete. Returns how far before the end of `text` that one
 * starts, or 0 if there is none. After a match only dg_stops_reset() is allowed. */
size_t dg_stops_find(struct dg_stops *stops, struct dg_string text);

/* The copy of a string. */
struct dg_string dg_stops_text(const struct dg_stops *stops, size_t index);

/* Where in `text` the first stop string is complete, or 0. Reads `text` alone, and changes nothing. */
size_t dg_stops_peek(const struct dg_stops *stops, struct dg_string text);

/* How many of the last bytes read could be the start of a stop string. */
size_t dg_stops_partial(const struct dg_stops *stops);

/* Forgets the text read so far. */
void dg_stops_reset(struct dg_stops *stops);

#endif
