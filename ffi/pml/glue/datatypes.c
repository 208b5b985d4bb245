// Where a datatype's bytes lie. Long blocks are listed, so that the largest move in place. Short ones
// are packed and unpacked by Open MPI's convertor, a frame's worth at a time.

#include "glue.h"

// A list is used if it has at most FEW_BLOCKS blocks, and one more for every LONG_BLOCK bytes.
enum { FEW_BLOCKS = 8, LONG_BLOCK = 1024 };

struct packing {
    opal_convertor_t convertor;
    ompi_datatype_t *type;
    struct vl_packer packer;
    // The convertor packs whole elements, and a piece can end inside one.
    char carry[64];
    size_t carry_at, carry_len;
};

HOT bool is_dense(const ompi_datatype_t *type) { return type->super.flags & OPAL_DATATYPE_FLAG_NO_GAPS; }
HOT size_t size_of(const ompi_datatype_t *type, size_t count) { return type->super.size * count; }
HOT void *start_of(const ompi_datatype_t *type, const void *buffer) { return (void *)((uintptr_t)buffer + type->super.true_lb); }

static void prepare(opal_convertor_t *convertor, const struct call *call, bool sends) {
    OBJ_CONSTRUCT(convertor, opal_convertor_t);
    (sends ? opal_convertor_copy_and_prepare_for_send : opal_convertor_copy_and_prepare_for_recv)(
        ompi_mpi_local_convertor, &call->type->super, call->count, call->buffer, 0, convertor);
}

static size_t pack_some(opal_convertor_t *convertor, void *into, size_t room) {
    opal_convertor_pack(convertor, &(struct iovec){into, room}, &(uint32_t){1}, &room);
    return room;
}

static void pack(void *context, size_t position, char *piece, size_t len) {
    struct packing *packing = context;
    for (size_t step; len > 0; position += step, piece += step, len -= step) {
        size_t offset = position - packing->carry_at, at = position;
        if (offset < packing->carry_len) {
            step = len < packing->carry_len - offset ? len : packing->carry_len - offset;
            memcpy(piece, packing->carry + offset, step);
            continue;
        }
        // This goes back to the start of an element.
        opal_convertor_set_position(&packing->convertor, &at);
        step = at == position ? pack_some(&packing->convertor, piece, len) : 0;
        if (step == 0) {
            packing->carry_at = at;
            packing->carry_len = pack_some(&packing->convertor, packing->carry, sizeof packing->carry);
        }
    }
}

static void unpack(void *context, size_t position, char *piece, size_t len) {
    opal_convertor_t *convertor = &((struct packing *)context)->convertor;
    if (position != convertor->bConverted) {
        // Going by the start forgets an element that is half unpacked.
        opal_convertor_set_position(convertor, &(size_t){0});
        opal_convertor_set_position(convertor, &position);
    }
    opal_convertor_unpack(convertor, &(struct iovec){piece, len}, &(uint32_t){1}, &len);
}

static void pack_all(const struct call *call, void *into) {
    opal_convertor_t convertor;
    prepare(&convertor, call, true);
    pack_some(&convertor, into, size_of(call->type, call->count));
    OBJ_DESTRUCT(&convertor);
}

static void end_packing(struct packing *packing) {
    OBJ_DESTRUCT(&packing->convertor);
    OMPI_DATATYPE_RELEASE(packing->type);
    free(packing);
}

// What is needed only until an operation has been posted.
struct layout {
    struct vl_memory memory;
    struct iovec few[FEW_BLOCKS];
};

static void forget_layout(struct layout *layout) {
    if (layout->memory.pieces != layout->few) free(layout->memory.pieces);
}

// Says whether the blocks were few enough.
static bool list_blocks(const struct call *call, struct layout *layout) {
    size_t len = size_of(call->type, call->count), most = len < FEW_BLOCKS * LONG_BLOCK ? FEW_BLOCKS : len / LONG_BLOCK;
    uint32_t count = most < UINT32_MAX ? (uint32_t)most : UINT32_MAX;
    struct iovec *pieces = count > FEW_BLOCKS ? malloc(count * sizeof *pieces) : layout->few;
    if (!pieces) return false;
    opal_convertor_t convertor;
    prepare(&convertor, call, true);
    bool is_whole = opal_convertor_raw(&convertor, pieces, &count, &len) == 1;
    OBJ_DESTRUCT(&convertor);
    layout->memory = (struct vl_memory){.pieces = pieces, .count = count};
    return is_whole;
}

// If this sets `packing`, that must last as long as the operation.
static int lay_out(const struct call *call, bool sends, struct layout *layout, struct packing **packing) {
    size_t len = size_of(call->type, call->count);
    layout->few[0] = (struct iovec){start_of(call->type, call->buffer), len};
    layout->memory = (struct vl_memory){.pieces = layout->few, .count = 1};
    if (len == 0 || is_dense(call->type) || list_blocks(call, layout)) return OMPI_SUCCESS;
    struct packing *new = *packing = malloc(sizeof *new);
    if (!new) return forget_layout(layout), OMPI_ERR_OUT_OF_RESOURCE;
    prepare(&new->convertor, call, sends);
    OMPI_DATATYPE_RETAIN(call->type);
    new->type = call->type;
    new->packer = (struct vl_packer){sends ? pack : unpack, new, len};
    new->carry_at = new->carry_len = 0;
    layout->memory.packer = &new->packer;
    return OMPI_SUCCESS;
}
