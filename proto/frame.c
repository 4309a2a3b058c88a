#include "proto/frame.h"

#include <string.h>

enum { MIN_ZONE_BYTES = 256 };

/* What a value's first byte says about the rest. */
struct shape {
    uint8_t count_bytes; /* of the big-endian count that follows */
    uint8_t fixed_bytes; /* of payload, whatever the count */
    uint8_t children;    /* values for each unit of the count; 0 when it counts bytes */
    uint8_t count;       /* when the first byte holds it */
};

static struct shape shape_of(uint8_t first)
{
    static const struct shape tagged[32] = {
        [0x04] = {1, 0, 0, 0}, [0x05] = {2, 0, 0, 0},  [0x06] = {4, 0, 0, 0}, /* bin */
        [0x07] = {1, 1, 0, 0}, [0x08] = {2, 1, 0, 0},  [0x09] = {4, 1, 0, 0}, /* ext */
        [0x0a] = {0, 4, 0, 0}, [0x0b] = {0, 8, 0, 0},                         /* float */
        [0x0c] = {0, 1, 0, 0}, [0x0d] = {0, 2, 0, 0},  [0x0e] = {0, 4, 0, 0}, /* unsigned */
        [0x0f] = {0, 8, 0, 0}, [0x10] = {0, 1, 0, 0},  [0x11] = {0, 2, 0, 0}, /* signed from 0x10 */
        [0x12] = {0, 4, 0, 0}, [0x13] = {0, 8, 0, 0},                         /* signed */
        [0x14] = {0, 2, 0, 0}, [0x15] = {0, 3, 0, 0},  [0x16] = {0, 5, 0, 0}, /* fixext */
        [0x17] = {0, 9, 0, 0}, [0x18] = {0, 17, 0, 0},                        /* fixext */
        [0x19] = {1, 0, 0, 0}, [0x1a] = {2, 0, 0, 0},  [0x1b] = {4, 0, 0, 0}, /* str */
        [0x1c] = {2, 0, 1, 0}, [0x1d] = {4, 0, 1, 0},                         /* array */
        [0x1e] = {2, 0, 2, 0}, [0x1f] = {4, 0, 2, 0},                         /* map */
    };
    if (first < 0x80 || first >= 0xe0)
        return (struct shape){0};
    if (first < 0xa0)
        return (struct shape){.children = first < 0x90 ? 2 : 1, .count = first & 0x0f};
    if (first < 0xc0)
        return (struct shape){.count = first & 0x1f};
    return tagged[first - 0xc0];
}

/* Steps over one header and its payload. Yields DG_SCAN_FRAME when it could. */
static enum dg_scan scan_value(struct dg_scanner *scanner, const uint8_t *header, size_t available)
{
    if (header[0] == 0xc1)
        return DG_SCAN_MALFORMED;
    struct shape shape = shape_of(header[0]);
    if (available <= shape.count_bytes)
        return DG_SCAN_MORE;
    uint64_t count = shape.count;
    for (unsigned i = 1; i <= shape.count_bytes; i++)
        count = count << 8 | header[i];

    uint64_t children = count * shape.children;
    uint64_t length = 1U + shape.count_bytes + shape.fixed_bytes + (shape.children ? 0 : count);
    if (shape.children && scanner->depth == DG_FRAME_DEPTH)
        return DG_SCAN_TOO_DEEP;
    if (scanner->elements + children > (scanner->max_elements ? scanner->max_elements : DG_FRAME_ELEMENTS))
        return DG_SCAN_TOO_MANY;
    if (scanner->offset + length + children > (scanner->max_bytes ? scanner->max_bytes : DG_FRAME_BYTES))
        return DG_SCAN_TOO_LONG;

    scanner->offset += length;
    scanner->elements += children;
    if (children)
        scanner->missing[scanner->depth++] = children;
    else
        while (scanner->depth && --scanner->missing[scanner->depth - 1] == 0)
            scanner->depth--;
    return DG_SCAN_FRAME;
}

enum dg_scan dg_scan(struct dg_scanner *scanner, const void *bytes, size_t size, size_t *frame_size)
{
    while (scanner->offset == 0 || scanner->depth) {
        if (scanner->offset >= size)
            return DG_SCAN_MORE;
        enum dg_scan result =
            scan_value(scanner, (const uint8_t *)bytes + scanner->offset, size - scanner->offset);
        if (result != DG_SCAN_FRAME)
            return result;
    }
    if (scanner->offset > size)
        return DG_SCAN_MORE;
    *frame_size = scanner->offset;
    scanner->offset = scanner->elements = 0;
    return DG_SCAN_FRAME;
}

const char *dg_scan_message(enum dg_scan result)
{
    _Static_assert(DG_FRAME_BYTES == 16777216 && DG_FRAME_ELEMENTS == 1048576 && DG_FRAME_DEPTH == 32,
                   "the messages name the limits");
    static const char *const messages[] = {
        [DG_SCAN_MORE] = "the frame is unfinished",
        [DG_SCAN_FRAME] = "the frame is whole",
        [DG_SCAN_MALFORMED] = "the frame is not MessagePack",
        [DG_SCAN_TOO_LONG] = "the frame has too many bytes: a request may have 16777216",
        [DG_SCAN_TOO_MANY] = "the frame has too many values: a request may have 1048576",
        [DG_SCAN_TOO_DEEP] = "the frame nests more than 32 deep",
        [DG_SCAN_NO_MEMORY] = "there is no memory for the frame",
    };
    return messages[result];
}

/* The byte after a string is a header that has served its purpose, or the spare one at the frame's end. */
static void terminate_strings(msgpack_object *object)
{
    if (object->type == MSGPACK_OBJECT_STR && object->via.str.size == 0)
        object->via.str.ptr = "";
    else if (object->type == MSGPACK_OBJECT_STR)
        ((char *)object->via.str.ptr)[object->via.str.size] = '\0';
    for (uint32_t i = 0; object->type == MSGPACK_OBJECT_ARRAY && i < object->via.array.size; i++)
        terminate_strings(&object->via.array.ptr[i]);
    for (uint32_t i = 0; object->type == MSGPACK_OBJECT_MAP && i < object->via.map.size; i++) {
        terminate_strings(&object->via.map.ptr[i].key);
        terminate_strings(&object->via.map.ptr[i].val);
    }
}

enum dg_scan dg_frame_next(struct dg_frame *frame, struct dg_scanner *scanner, struct dg_buffer *stream)
{
    size_t size;
    enum dg_scan result = dg_scan(scanner, stream->data, stream->size, &size);
    if (result != DG_SCAN_FRAME)
        return result;

    msgpack_zone *zone = msgpack_zone_new(size < 4096 ? 4 * size + MIN_ZONE_BYTES : 4096);
    char *copy = zone ? msgpack_zone_malloc(zone, size + 1) : NULL;
    msgpack_object root;
    if (!copy ||
        msgpack_unpack(memcpy(copy, stream->data, size), size, NULL, zone, &root) != MSGPACK_UNPACK_SUCCESS) {
        msgpack_zone_free(zone);
        return DG_SCAN_NO_MEMORY;
    }
    terminate_strings(&root);
    dg_buffer_consume(stream, size);
    *frame = (struct dg_frame){.root = root, .size = size, .zone = zone};
    return DG_SCAN_FRAME;
}

void dg_frame_free(struct dg_frame *frame)
{
    msgpack_zone_free(frame->zone);
    *frame = (struct dg_frame){0};
}
