// What the glue and the Rust library in ../src offer each other. A change raises VL_GLUE_VERSION,
// and GLUE_VERSION there. A result that is an int is 0 or an MPI error code.

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/uio.h>

#define VL_GLUE_VERSION 2

struct verbline_glue {
    int version;
    const char *(*mismatch)(void);
    const char *(*objection)(void);
    void *(*init)(void);
    void (*finalize)(void);
};

// The way to one rank of a communicator. The library reads the first three fields.
struct vl_route {
    // It is 0 for MPI_ANY_SOURCE.
    uint64_t peer;
    uint32_t context;
    // Messages shorter than this take one cell of a shared ring. It is 0 for a peer on verbs.
    uint32_t tiny;
    // Our own rank, as it stands in a message's tag.
    uint64_t sender;
    // It is set last.
    struct ompi_communicator_t *comm;
};

struct vl_packer {
    void (*copy)(void *context, size_t position, char *piece, size_t len);
    void *context;
    size_t len;
};

// The pieces count only if there is no packer. They are copied in the call, and never null.
struct vl_memory {
    struct iovec *pieces;
    size_t count;
    const struct vl_packer *packer;
};

enum vl_end { VL_SUCCEEDED, VL_TRUNCATED, VL_CANCELLED, VL_PEER_CLOSED, VL_FAILED };

// Only the first two ends have a tag and a length, and only the last two a code.
struct vl_outcome {
    void *user;
    uint64_t tag;
    size_t len;
    enum vl_end end;
    int code;
};

const void *vl_open(uint32_t job, uint32_t rank, int (*register_error)(const char *text), size_t *address_len);
void vl_close(void);
bool vl_has_shared_memory(void);
uint64_t vl_find_peer(uint32_t job, uint32_t rank);
int vl_add_peer(const void *address, size_t len);

// If the message cannot go at once with no request, these two return what `otherwise` does. The second
// may leave it for the next poll or flush.
typedef int vl_otherwise(const struct vl_route *, uint64_t tag, const void *base, size_t len, void *context);
int vl_send_alone_or(const struct vl_route *, uint64_t tag, const void *base, size_t len, void *context, vl_otherwise *);
int vl_send_shared_or(const struct vl_route *, uint64_t tag, const void *base, size_t len, void *context, vl_otherwise *);
void vl_flush(void);
void vl_pace(bool was_busy);

// Its other results. Polling cures the first.
enum { VL_BUSY = -1, VL_TOO_LONG = -2 };
int vl_inject(const struct vl_route *, uint64_t tag, const void *base, size_t len);

void vl_send(const struct vl_route *, uint64_t tag, const void *base, size_t len, void *user);
void vl_send_any(const struct vl_route *, uint64_t tag, bool is_synchronous, const struct vl_memory *, void *user);
int vl_recv(const struct vl_route *, uint64_t tag, uint64_t ignore, void *base, size_t len, void *user);
void vl_recv_any(const struct vl_route *, uint64_t tag, uint64_t ignore, const struct vl_memory *, void *user);
void vl_recv_claimed(void *claim, const struct vl_memory *, void *user);
bool vl_probe(const struct vl_route *, uint64_t tag, uint64_t ignore, struct vl_outcome *, void **claim);
void vl_cancel(void *user);

// `end` is offered each success, and must not call the library. What it refuses is left with the failures.
enum { VL_BATCH = 64 };
struct vl_polled {
    size_t ended, left;
} vl_poll(bool (*end)(void *user, uint64_t tag, size_t len), struct vl_outcome left[VL_BATCH]);

int vl_note_changes(uint64_t addend);
int vl_read_changes(uint64_t peer, uint64_t *word);
void vl_forget_changes(void);
