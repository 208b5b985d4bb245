// What the functions do with good arguments, and the layout that compiled programs rely on.

#include <pthread.h>
#include <unistd.h>

#include "check.h"

#define AT(type, field, offset) _Static_assert(offsetof(verbline_##type, field) == offset, #field)
AT(envelope, data, 8);
AT(envelope, context, 16);
AT(envelope, flags, 20);
AT(filter, tag, 8);
AT(filter, ignore, 16);
AT(filter, context, 24);
AT(filter, flags, 28);
AT(status, tag, 8);
AT(status, data, 16);
AT(status, len, 24);
AT(status, context, 32);
AT(status, flags, 36);
AT(completion, error, 8);
AT(completion, error_text, 16);
AT(completion, status, 24);
AT(active_message, header, 8);
AT(active_message, header_len, 16);
AT(active_message, payload, 24);
AT(active_message, payload_len, 32);
_Static_assert(sizeof(verbline_completion) == 64, "callers have arrays of these");

enum { LARGE = 1 << 20 };
static char sent[LARGE], received[LARGE];
static const verbline_envelope plain;
static const verbline_filter any = {.ignore = UINT64_MAX};

static void send_from_a(verbline_envelope envelope, size_t len) {
    OK(verbline_post_send(a, a_to_b, &envelope, &(struct iovec){sent, len}, 1, NULL));
    OK(next(a).error);
}

static void receive_at_b(verbline_filter filter, size_t room, void *user) {
    OK(verbline_post_recv(b, &filter, &(struct iovec){received, room}, 1, user));
}

static void the_version_is_that_of_the_package(void) {
    CHECK(strcmp(verbline_version(), PACKAGE_VERSION) == 0);
}

static void settings_take_effect_and_a_port_can_be_looked_up(void) {
    char port[32], address[1024];
    int number = 20000 + getpid() % 10000;
    snprintf(port, sizeof port, "port=%d", number);
    const char *settings[] = {"name=ab/3", "protocol=zero-copy", port, NULL};
    verbline_peer self, found;
    OK(verbline_close(b));
    OK(verbline_open(settings, &b));
    OK(verbline_self(b, &self));
    OK(verbline_address(b, self, address, &(size_t){sizeof address}));
    CHECK(strncmp(address, "ab/3@", 5) == 0);
    OK(verbline_lookup(a, getenv("THIS_HOST"), number, &found));
    CHECK(found == introduce(a, b));

    // By default a message this small is copied, and its send completes with no receive.
    verbline_status status;
    verbline_completion done;
    OK(verbline_post_send(b, introduce(b, a), &plain, &(struct iovec){sent, 4096}, 1, NULL));
    while (verbline_probe(a, &any, 1, &status, NULL) == 0) OK(verbline_poll(b, NULL, 0, 0));
    CHECK(verbline_poll(b, &done, 1, 0) == 0);
    OK(verbline_post_recv(a, &any, &(struct iovec){received, 4096}, 1, NULL));
    OK(next(a).error);
    OK(next(b).error);
}

static void pieces_are_cut_differently_at_each_end(void) {
    size_t sizes[] = {0, 1, 100, 40000, LARGE};
    for (size_t i = 0; i < COUNT(sizes); i++) {
        size_t len = sizes[i], half = len / 2, third = len / 3;
        struct iovec from[] = {{sent, half}, {NULL, 0}, {sent + half, len - half}};
        struct iovec into[] = {{received + len - third, third}, {received, len - third}};
        verbline_envelope envelope = {.tag = ~len, .data = len + 1, .context = 9, .flags = VERBLINE_HAS_DATA};
        memset(received, 0, len);
        OK(verbline_post_recv(b, &(verbline_filter){.tag = ~len, .context = 9}, into, 2, received));
        OK(verbline_post_send(a, a_to_b, &envelope, from, 3, sent));
        verbline_completion send = next(a), receive = next(b);
        CHECK(send.error == VERBLINE_OK && send.user == sent && !*send.error_text);
        CHECK(receive.error == VERBLINE_OK && receive.user == received);
        verbline_status expected = {b_to_a, ~len, len + 1, len, 9, VERBLINE_HAS_DATA};
        CHECK(memcmp(&receive.status, &expected, sizeof expected) == 0);
        CHECK(memcmp(received + len - third, sent, third) == 0);
        CHECK(memcmp(received, sent + third, len - third) == 0);
    }
    CHECK(counter(a, "messages_sent") == COUNT(sizes) && counter(a, "messages_received") == 0);
}

static void a_filter_picks_by_source_context_and_masked_tag(void) {
    verbline_peer self;
    verbline_status status;
    send_from_a((verbline_envelope){.tag = 0x105, .context = 1}, 1);
    send_from_a((verbline_envelope){.tag = 0x205}, 2);
    send_from_a((verbline_envelope){.tag = 0x107, .data = 5}, 3);
    receive_at_b((verbline_filter){.source = b_to_a, .tag = 0x100, .ignore = 0xff}, 8, NULL);
    status = next(b).status;
    CHECK(status.tag == 0x107 && status.len == 3 && status.data == 0 && status.flags == 0);
    OK(verbline_self(b, &self));
    CHECK(verbline_probe(b, &(verbline_filter){.source = self, .tag = 0x205}, 0, &status, NULL) == 0);
    CHECK(verbline_probe(b, &(verbline_filter){.tag = 0x205}, 0, &status, NULL) == 1);
}

static void a_synchronous_send_waits_for_its_receive(void) {
    verbline_status status;
    verbline_completion done;
    OK(verbline_post_send(a, a_to_b, &(verbline_envelope){.flags = VERBLINE_SYNCHRONOUS}, NULL, 0, NULL));
    while (verbline_probe(b, &any, 1, &status, NULL) == 0) OK(verbline_poll(a, NULL, 0, 0));
    CHECK(verbline_poll(a, &done, 1, 20) == 0);
    receive_at_b(any, 0, NULL);
    OK(next(a).error);
}

static void injected_messages_arrive_in_order_with_no_completion(void) {
    verbline_completion done;
    for (uint64_t tag = 0; tag < 200; tag++) {
        int result;
        while ((result = verbline_inject(a, a_to_b, &(verbline_envelope){.tag = tag}, sent + tag,
                                         VERBLINE_INJECT_LIMIT)) == 0) {
            OK(verbline_poll(b, NULL, 0, 1));
            OK(verbline_poll(a, NULL, 0, 0));
        }
        CHECK(result == 1);
    }
    for (uint64_t tag = 0; tag < 200; tag++) {
        receive_at_b(any, LARGE, NULL);
        CHECK(next(b).status.tag == tag && memcmp(received, sent + tag, VERBLINE_INJECT_LIMIT) == 0);
    }
    CHECK(verbline_poll(a, &done, 1, 0) == 0);
}

static void each_failed_completion_of_a_batch_has_its_own_text(void) {
    verbline_completion done[3];
    verbline_status status;
    memset(received, 0, 16);
    send_from_a(plain, 10);
    CHECK(verbline_probe(b, &any, -1, &status, NULL) == 1);
    receive_at_b(any, 4, NULL);
    receive_at_b(any, 4, &done[1]);
    receive_at_b(any, 4, &done[2]);
    CHECK(verbline_cancel(b, &done[1]) == 1 && verbline_cancel(b, &done[1]) == 0);
    CHECK(verbline_cancel(b, &done[2]) == 1);
    CHECK(verbline_poll(b, done, 2, -1) == 2);
    CHECK(done[0].error == VERBLINE_ERROR_TRUNCATED && strstr(done[0].error_text, "10 bytes"));
    CHECK(done[0].status.len == 10 && memcmp(received, sent, 4) == 0 && received[4] == 0);
    CHECK(done[1].error == VERBLINE_ERROR_CANCELLED && strstr(done[1].error_text, "cancelled"));
    CHECK(done[1].user == &done[1] && done[1].status.source == 0);
    CHECK(next(b).user == &done[2]);
}

static void a_claimed_message_goes_to_no_other_receive(void) {
    verbline_status status;
    verbline_claim *first, *second, *none;
    send_from_a((verbline_envelope){.tag = 1}, 5);
    send_from_a((verbline_envelope){.tag = 2}, 6);
    CHECK(verbline_probe(b, &any, -1, &status, &first) == 1 && status.tag == 1 && status.len == 5);
    CHECK(verbline_probe(b, &any, -1, &status, &second) == 1 && status.tag == 2);
    CHECK(verbline_probe(b, &any, 0, &status, &none) == 0 && none == NULL);
    OK(verbline_post_claimed(second, &(struct iovec){received, 6}, 1, received));
    verbline_completion done = next(b);
    CHECK(done.user == received && done.status.tag == 2 && memcmp(received, sent, 6) == 0);
    OK(verbline_post_claimed(first, NULL, 0, NULL));
    CHECK(next(b).error == VERBLINE_ERROR_TRUNCATED);
}

static void mirror(void *unused, const verbline_active_message *message) {
    (void)unused;
    CHECK(message->source == b_to_a);
    OK(verbline_reply(message, 2, message->header, message->header_len, message->payload, message->payload_len));
}

static void measure(void *len, const verbline_active_message *message) {
    CHECK(message->source == a_to_b && message->header_len == 4 && memcmp(message->header, "head", 4) == 0);
    CHECK(memcmp(message->payload, sent, message->payload_len) == 0);
    *(size_t *)len = message->payload_len;
}

static void an_active_message_and_its_reply_keep_header_and_payload_apart(void) {
    size_t sizes[] = {2, LARGE}, len = 0;
    OK(verbline_set_handler(b, UINT32_MAX, mirror, NULL));
    OK(verbline_set_handler(a, 2, measure, &len));
    for (size_t i = 0; i < COUNT(sizes); i++) {
        struct iovec payload[] = {{sent, 1}, {sent + 1, sizes[i] - 1}};
        OK(verbline_post_active(a, a_to_b, UINT32_MAX, "head", 4, payload, 2, &len));
        CHECK(next(a).user == &len);
        while (len != sizes[i]) {
            OK(verbline_poll(b, NULL, 0, 0));
            OK(verbline_poll(a, NULL, 0, 1));
        }
    }
}

static void a_peer_that_closes_fails_the_receives_that_name_it(void) {
    send_from_a(plain, 1);
    receive_at_b((verbline_filter){.source = b_to_a, .tag = 1}, 1, NULL);
    OK(verbline_close(a));
    a = NULL;
    verbline_completion done = next(b);
    CHECK(done.error == VERBLINE_ERROR_PEER && strstr(done.error_text, "closed"));
}

static void *wait_at_b(void *done) {
    CHECK(strcmp(verbline_error_text(), "") == 0);
    CHECK(verbline_poll(b, done, 1, -1) == 1);
    return NULL;
}

static void a_sleeping_poll_wakes_for_another_threads_receive(void) {
    pthread_t thread;
    verbline_completion done;
    CHECK(verbline_close(NULL) < 0);
    OK(pthread_create(&thread, NULL, wait_at_b, &done));
    usleep(50000);
    receive_at_b(any, 8, &done);
    send_from_a(plain, 8);
    OK(pthread_join(thread, NULL));
    CHECK(done.user == &done && done.status.len == 8);
}

static void registered_memory_is_not_pinned_again(void) {
    verbline_registration *source, *target;
    OK(verbline_register(a, sent, LARGE, &source));
    OK(verbline_register(b, received, LARGE, &target));
    memset(received, 0, LARGE);
    receive_at_b(any, LARGE, NULL);
    send_from_a(plain, LARGE);
    OK(next(b).error);
    CHECK(memcmp(sent, received, LARGE) == 0);
    if (counter(a, "regions_exposed") == 0) CHECK(counter(a, "registrations") + counter(b, "registrations") == 0);
    OK(verbline_deregister(source));
    OK(verbline_close(b));
    b = NULL;
    OK(verbline_deregister(target));
}

// MPI_Finalize is often called this late, after the main thread's destructors.
static void an_exit_handler_can_poll_and_close(void) {
    verbline_completion done;
    int ok = verbline_poll(b, &done, 1, -1) == 1 && strstr(done.error_text, "cancelled") &&
             verbline_close(NULL) < 0 && strstr(verbline_error_text(), "null") &&
             verbline_close(b) == VERBLINE_OK;
    if (!ok) _exit(1);
}

int main(void) {
    static const struct test tests[] = {
        TEST(the_version_is_that_of_the_package),
        TEST(settings_take_effect_and_a_port_can_be_looked_up),
        TEST(pieces_are_cut_differently_at_each_end),
        TEST(a_filter_picks_by_source_context_and_masked_tag),
        TEST(registered_memory_is_not_pinned_again),
        TEST(a_synchronous_send_waits_for_its_receive),
        TEST(injected_messages_arrive_in_order_with_no_completion),
        TEST(each_failed_completion_of_a_batch_has_its_own_text),
        TEST(a_claimed_message_goes_to_no_other_receive),
        TEST(an_active_message_and_its_reply_keep_header_and_payload_apart),
        TEST(a_peer_that_closes_fails_the_receives_that_name_it),
        TEST(a_sleeping_poll_wakes_for_another_threads_receive),
    };
    for (size_t i = 0; i < LARGE; i++) sent[i] = (char)(i % 251 + 1);
    run_tests(tests, COUNT(tests));

    OK(verbline_open(NULL, &b));
    receive_at_b(any, 0, NULL);
    CHECK(verbline_cancel(b, NULL) == 1);
    return atexit(an_exit_handler_can_poll_and_close);
}
