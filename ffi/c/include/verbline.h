// Verbline's C API. Generated from ffi/c/src: do not edit. docs/c.md is the manual.
//
// A function that returns `int` gives a negative VERBLINE_ERROR_* on failure, and has then done
// nothing unless it says otherwise. `verbline_error_text` gives the cause and the cure.
//
// A pointer is null, which is an error unless the function allows it, or valid for what it names.
// One that comes with a length may be null if the length is 0. Strings end with a zero byte.
//
// Threads may share an endpoint.

#ifndef VERBLINE_H
#define VERBLINE_H

#include <stddef.h>
#include <stdint.h>
#include <sys/uio.h>

// Success. Later versions may add error codes, all negative.
#define VERBLINE_OK 0

// An argument is null or out of range, or the call is not allowed here.
#define VERBLINE_ERROR_ARGUMENT -1

// A setting or a VERBLINE_* variable has a wrong name or value.
#define VERBLINE_ERROR_SETTING -2

// The peer's handle was removed, or is not one of this endpoint's.
#define VERBLINE_ERROR_UNKNOWN_PEER -3

// A message or a text was longer than its buffer.
#define VERBLINE_ERROR_TRUNCATED -4

// The receive was cancelled.
#define VERBLINE_ERROR_CANCELLED -5

// A peer cannot be found or reached, or has gone.
#define VERBLINE_ERROR_PEER -6

// This host's device or system refused.
#define VERBLINE_ERROR_DEVICE -7

// A bug in Verbline. The call may be half done, so close the endpoint.
#define VERBLINE_ERROR_INTERNAL -8

// A one-sided operation is not allowed, or its notice was withheld. The peer stays usable.
#define VERBLINE_ERROR_ACCESS -9

// In an envelope or a status: the message has a data word.
#define VERBLINE_HAS_DATA 1

// In an envelope: the send completes only once a receive has matched it.
#define VERBLINE_SYNCHRONOUS 2

// The longest message that `verbline_inject` takes.
#define VERBLINE_INJECT_LIMIT 2048

// For `verbline_expose`: peers may only get.
#define VERBLINE_READ_ONLY 1

// In a target: a put completes only once it has reached the peer.
#define VERBLINE_DELIVERED 4

// The most pages that a target may list.
#define VERBLINE_MAX_PAGES 1048576

// A message that `verbline_probe` has taken, so that no other receive can.
typedef struct verbline_claim verbline_claim;

// One process's door to the fabric. It listens from the start, and connects when it has to.
typedef struct verbline_endpoint verbline_endpoint;

// Lets any peer of a region's endpoint use the region. It belongs to no endpoint.
typedef struct verbline_key verbline_key;

// Memory that is open to puts, gets and atomics.
typedef struct verbline_region verbline_region;

// Memory that stays pinned for the transfers of one endpoint.
typedef struct verbline_registration verbline_registration;

// One endpoint's handle for another. Equal handles mean the same peer, and none is 0.
typedef uint64_t verbline_peer;

// The label on a message. Later versions may add fields at the end, read only if a flag says so.
typedef struct verbline_envelope {
    // What receives match.
    uint64_t tag;
    // With VERBLINE_HAS_DATA, a word that takes no part in matching.
    uint64_t data;
    // A separate space of tags, like an MPI communicator.
    uint32_t context;
    // Any of VERBLINE_HAS_DATA and VERBLINE_SYNCHRONOUS.
    uint32_t flags;
} verbline_envelope;

// Which messages a receive accepts. Of one sender's, it takes the first sent. It may grow as an
// envelope does.
typedef struct verbline_filter {
    // The sender, or 0 for any.
    verbline_peer source;
    // The tag.
    uint64_t tag;
    // The bits of the tag that need not match.
    uint64_t ignore;
    // The context.
    uint32_t context;
    // 0.
    uint32_t flags;
} verbline_filter;

// The message that an operation sent, received or found.
typedef struct verbline_status {
    // Who sent it.
    verbline_peer source;
    // Its tag.
    uint64_t tag;
    // Its data word, or 0.
    uint64_t data;
    // Its length in bytes, even if it was truncated.
    size_t len;
    // Its context.
    uint32_t context;
    // VERBLINE_HAS_DATA if it has a data word. Later versions may set other bits.
    uint32_t flags;
} verbline_status;

// Where a one-sided operation goes. It may grow as an envelope does.
typedef struct verbline_target {
    // The region's key.
    const struct verbline_key *key;
    // Where in the region the bytes start, or page 0 does.
    size_t offset;
    // For a put or a get, the numbers of the pages that the bytes lie in, in their order.
    const size_t *pages;
    // How many pages there are. With a `page_size` of 0 too, the bytes are contiguous.
    size_t page_count;
    // The bytes in a page, and from one's start to the next's.
    size_t page_size;
    // Null, or a message to follow a put. The peer can receive it only once the bytes are in place,
    // and those of every put since the previous notice. It cannot be synchronous.
    const struct verbline_envelope *notice;
    // That message's bytes.
    const void *payload;
    // Their number.
    size_t payload_len;
    // 0 or VERBLINE_DELIVERED.
    uint32_t flags;
} verbline_target;

// What a handler is given, until it returns. Later versions may add fields at the end.
typedef struct verbline_active_message {
    // Who sent it.
    verbline_peer source;
    // The header, with no promise of alignment.
    const void *header;
    // The header's length.
    size_t header_len;
    // The payload in one piece, with no promise of alignment.
    const void *payload;
    // The payload's length.
    size_t payload_len;
} verbline_active_message;

// Handlers run one at a time, in each sender's order, on a thread that is in `verbline_poll`,
// `verbline_probe`, `verbline_lookup` or `verbline_remove_peer`.
//
// Those four calls and `verbline_close` fail inside a handler. It must return: no `longjmp`, and
// no C++ exception.
typedef void (*verbline_handler)(void *argument, const struct verbline_active_message *message);

// The end of a posted operation.
typedef struct verbline_completion {
    // What it was posted with.
    void *user;
    // VERBLINE_OK, or why it failed.
    int error;
    // 0. Later versions may give it a meaning.
    uint32_t reserved;
    // The error's cause and cure, or "". It lasts until this thread polls again or ends.
    const char *error_text;
    // The message. After any error but VERBLINE_ERROR_TRUNCATED, all zero.
    struct verbline_status status;
} verbline_completion;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// One line on why this thread's last failed call failed, or "" if none has. It lasts until the
// thread's next failure.
const char *verbline_error_text(void);

// The library's version, such as "0.1.0".
const char *verbline_version(void);

// Opens an endpoint. `settings` is null, or a list such as {"eager_limit=64k", NULL}.
//
// Each VERBLINE_* variable is a setting, in lower case and without the prefix. There are also
// "port=PORT", "listen=IP:PORT" and "name=GROUP/RANK", with the group in hexadecimal.
int verbline_open(const char *const *settings, struct verbline_endpoint **endpoint);

// Delivers the sends that are under way, says goodbye to every peer, and frees the endpoint. No
// other thread may be using it. Operations that are left give no completion, and free their memory
// for other use.
//
// VERBLINE_ERROR_PEER means that some peer could not be given all that was sent to it. The
// endpoint is freed after any error but VERBLINE_ERROR_ARGUMENT.
int verbline_close(struct verbline_endpoint *endpoint);

// Reads the counter with this name, such as "messages_sent". VERBLINE_STATS=1 prints them all.
int verbline_counter(struct verbline_endpoint *endpoint, const char *name, uint64_t *value);

// Gives the endpoint's handle for itself.
int verbline_self(struct verbline_endpoint *endpoint, verbline_peer *peer);

// Writes a peer's address, or with `verbline_self`'s handle our own, as text for
// `verbline_add_peer`.
//
// `*size` is the room at `address`, and becomes the bytes needed, with the final zero. If that is
// more, only `*size` is written and the error is VERBLINE_ERROR_TRUNCATED.
int verbline_address(struct verbline_endpoint *endpoint,
                     verbline_peer peer,
                     char *address,
                     size_t *size);

// Gives the handle for the endpoint at `address`. This does not connect.
//
// A peer that connects to us is added by itself. Once a peer has failed or closed, operations on
// it fail until it is added again.
int verbline_add_peer(struct verbline_endpoint *endpoint, const char *address, verbline_peer *peer);

// Asks who listens at `host` and `port`, and adds that peer. It keeps trying for the setting
// `connect_timeout`, so the peer may start later.
int verbline_lookup(struct verbline_endpoint *endpoint,
                    const char *host,
                    int port,
                    verbline_peer *peer);

// Delivers the sends to `peer` that are under way, says goodbye, and forgets it. Its whole messages
// can still be received. After VERBLINE_ERROR_PEER it is forgotten too, but was not given all that
// was sent to it, or had more messages than could be kept.
int verbline_remove_peer(struct verbline_endpoint *endpoint, verbline_peer peer);

// Starts to send the `count` pieces of `iov` as one message. This never blocks.
//
// After VERBLINE_OK, `verbline_poll` gives one completion with `user`. Until then the pieces'
// memory must not change. The envelope and the list itself are copied.
int verbline_post_send(struct verbline_endpoint *endpoint,
                       verbline_peer to,
                       const struct verbline_envelope *envelope,
                       const struct iovec *iov,
                       size_t count,
                       void *user);

// Sends a small message that has no completion and cannot be synchronous. `data` is free at once.
//
// Returns 1 if it is sent, or 0 if there is no credit or connection yet: poll, and call again.
int verbline_inject(struct verbline_endpoint *endpoint,
                    verbline_peer to,
                    const struct verbline_envelope *envelope,
                    const void *data,
                    size_t len);

// Starts to receive one message into the `count` pieces of `iov`, each filled in turn. A longer
// message fills them and completes with VERBLINE_ERROR_TRUNCATED.
//
// After VERBLINE_OK, `verbline_poll` gives one completion with `user`. Until then nobody else may
// read or write the pieces' memory. The filter and the list itself are copied.
int verbline_post_recv(struct verbline_endpoint *endpoint,
                       const struct verbline_filter *filter,
                       const struct iovec *iov,
                       size_t count,
                       void *user);

// Cancels one receive that was posted with `user` and that no message has matched.
//
// Returns 1 if there was one, which completes with VERBLINE_ERROR_CANCELLED, or else 0.
int verbline_cancel(struct verbline_endpoint *endpoint, void *user);

// Describes the message that a receive with `filter` would get. It waits for one as
// `verbline_poll` does, and returns 1 if there is one, or else 0.
//
// If `claim` is null the message stays. If not, it is taken: pass `*claim` to
// `verbline_post_claimed` before the endpoint is closed.
int verbline_probe(struct verbline_endpoint *endpoint,
                   const struct verbline_filter *filter,
                   int timeout_ms,
                   struct verbline_status *status,
                   struct verbline_claim **claim);

// Starts to receive a claimed message, like `verbline_post_recv`. VERBLINE_OK frees the claim.
// To discard the message, give no pieces.
int verbline_post_claimed(struct verbline_claim *claim,
                          const struct iovec *iov,
                          size_t count,
                          void *user);

// Pins `len` writable bytes. Where the adapter has memory windows, a transfer to or from any part
// of them then makes no system call. Peers get no access by this.
//
// Until `verbline_deregister`, the memory must not be freed, unmapped, moved or discarded. If it
// cannot be pinned and the endpoint has shared memory, it works as ordinary memory.
int verbline_register(struct verbline_endpoint *endpoint,
                      void *memory,
                      size_t len,
                      struct verbline_registration **registration);

// Frees a registration, before or after its endpoint is closed. Transfers that are under way go on.
int verbline_deregister(struct verbline_registration *registration);

// Opens `len` bytes to every connected peer that is given their key. `options` is 0 or
// VERBLINE_READ_ONLY, with which the memory may itself be read-only.
//
// The memory must stay mapped until `verbline_revoke`, or until the endpoint is closed. A peer may
// write it at any moment, so read a part only once a notice or a message has said that it is there.
int verbline_expose(struct verbline_endpoint *endpoint,
                    void *memory,
                    size_t len,
                    uint32_t options,
                    struct verbline_region **region);

// Closes a region to peers and frees it, before or after its endpoint is closed. Once this returns,
// none of them reads or changes the memory. One that tries gets an error, so tell them first.
int verbline_revoke(struct verbline_region *region);

// Writes a region's key as bytes, for a peer's `verbline_unpack_key`.
//
// `*size` is the room at `packed`, and becomes the bytes needed. If that is more, only `*size` is
// written and the error is VERBLINE_ERROR_TRUNCATED.
int verbline_pack_key(const struct verbline_region *region, void *packed, size_t *size);

// Makes a key of what `verbline_pack_key` wrote. Zeros may follow that, as padding to a fixed size.
int verbline_unpack_key(const void *packed, size_t size, struct verbline_key **key);

// Frees a key. Operations that were posted with it go on.
int verbline_free_key(struct verbline_key *key);

// Starts to write the `count` pieces of `iov`, back to back, to `target` in a region of `peer`.
//
// After VERBLINE_OK, `verbline_poll` gives one completion with `user`. Until then the pieces'
// memory must not change. The list, the target and all that it points to are copied.
//
// One-sided operations to one peer complete in the order of their calls, and puts land in that
// order. One that its key does not allow, or whose pieces are not as long as its pages together,
// completes with an error and has sent nothing.
int verbline_post_put(struct verbline_endpoint *endpoint,
                      verbline_peer peer,
                      const struct verbline_target *target,
                      const struct iovec *iov,
                      size_t count,
                      void *user);

// Starts to fill the `count` pieces of `iov` from `target`, like `verbline_post_put`. Until the
// completion nobody else may read or write their memory.
int verbline_post_get(struct verbline_endpoint *endpoint,
                      verbline_peer peer,
                      const struct verbline_target *target,
                      const struct iovec *iov,
                      size_t count,
                      void *user);

// Starts to add `value` to the aligned 64-bit word at `target`. The completion's `status.data` is
// the word's earlier value.
//
// It is atomic against every other Verbline atomic on that word, and not against the owner's own
// loads and stores. The owner passes `verbline_self`'s handle instead.
int verbline_post_fetch_add(struct verbline_endpoint *endpoint,
                            verbline_peer peer,
                            const struct verbline_target *target,
                            uint64_t value,
                            void *user);

// Starts to store `value` in that word if it equals `expected`, like `verbline_post_fetch_add`.
int verbline_post_compare_swap(struct verbline_endpoint *endpoint,
                               verbline_peer peer,
                               const struct verbline_target *target,
                               uint64_t expected,
                               uint64_t value,
                               void *user);

// Gives a completion with `user` once every earlier one-sided operation to `peer` has ended, and
// every put has reached it, ahead of anything that is sent later.
int verbline_post_flush(struct verbline_endpoint *endpoint, verbline_peer peer, void *user);

// Has `handler` called with `argument` for each active message with this id, in place of any
// earlier one. Messages that came before it are kept for it.
int verbline_set_handler(struct verbline_endpoint *endpoint,
                         uint32_t id,
                         verbline_handler handler,
                         void *argument);

// Starts to send a header and the payload in `iov`, each of any size, to the peer's handler with
// this id. It completes like `verbline_post_send`, and keeps the header's memory as long.
int verbline_post_active(struct verbline_endpoint *endpoint,
                         verbline_peer to,
                         uint32_t id,
                         const void *header,
                         size_t header_len,
                         const struct iovec *iov,
                         size_t count,
                         void *user);

// From the handler of `message`, sends an active message back. This copies the header and the
// payload, never blocks and has no completion. If the sender has gone, the reply is dropped.
int verbline_reply(const struct verbline_active_message *message,
                   uint32_t id,
                   const void *header,
                   size_t header_len,
                   const void *payload,
                   size_t payload_len);

// Moves data, runs handlers, writes at most `max` completions, and returns how many.
//
// With a `timeout_ms` of 0 it polls once. Otherwise it waits until there is a completion, a
// handler has run or that many milliseconds have passed; -1 is for ever. A long wait sleeps.
int verbline_poll(struct verbline_endpoint *endpoint,
                  struct verbline_completion *completions,
                  int max,
                  int timeout_ms);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* VERBLINE_H */
