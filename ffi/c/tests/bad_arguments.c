// Every function refuses null and out-of-range arguments, names the culprit, and does nothing.

#include "check.h"

#define REFUSES(call, phrase) FAILS(call, ARGUMENT, phrase)

static char byte;
static const struct iovec one = {&byte, 1};
static const verbline_envelope envelope;
static const verbline_filter filter;

static const struct {
    const struct iovec *iov;
    size_t count;
    const char *phrase;
} bad_lists[] = {
    {NULL, 1, "`iov` is null"},
    {&one, SIZE_MAX, "`iov` is longer"},
    {(const struct iovec[]){{&byte, 1}, {NULL, 1}}, 2, "`iov_base` is null"},
    {(const struct iovec[]){{&byte, SIZE_MAX}}, 1, "longer"},
    {(const struct iovec[]){{&byte, 1ULL << 56}, {&byte, 1}}, 2, "`iov` is longer"},
};

static void nothing_was_started(void) {
    verbline_completion done;
    verbline_status status;
    CHECK(verbline_poll(a, &done, 1, 0) == 0);
    CHECK(verbline_cancel(a, NULL) == 0);
    CHECK(verbline_probe(b, &filter, 0, &status, NULL) == 0);
    CHECK(counter(a, "connect_attempts") == 0);
}

static void opening_refuses_bad_settings(void) {
    static const char *const cases[][2] = {
        {"", "NAME=VALUE"},
        {"eager_limit", "NAME=VALUE"},
        {"eager_limt=1", "eager_limit"},
        {"eager_limit=", "a size from"},
        {"max_credits=1", "from 4"},
        {"port=65536", "65535"},
        {"port=-1", "65535"},
        {"listen=nowhere", "IP:PORT"},
        {"name=xyz/1", "hexadecimal"},
        {"name=1/4294967296", "GROUP/RANK"},
    };
    verbline_endpoint *endpoint;
    for (size_t i = 0; i < COUNT(cases); i++) {
        const char *settings[] = {"stats=0", cases[i][0], NULL};
        endpoint = a;
        FAILS(verbline_open(settings, &endpoint), SETTING, cases[i][1]);
        CHECK(endpoint == NULL);
    }
    const char *not_text[] = {"device=\xff", NULL}, *no_device[] = {"transport=verbs", "device=no-such-device", NULL};
    REFUSES(verbline_open(not_text, &endpoint), "UTF-8");
    FAILS(verbline_open(no_device, &endpoint), DEVICE, "no RDMA device");
    REFUSES(verbline_open(NULL, NULL), "`endpoint` is null");
    REFUSES(verbline_close(NULL), "`endpoint` is null");
}

static void counters_need_a_known_name(void) {
    uint64_t value[2];
    REFUSES(verbline_counter(NULL, "puts", value), "`endpoint`");
    REFUSES(verbline_counter(a, NULL, value), "`name`");
    REFUSES(verbline_counter(a, "puts", NULL), "`value`");
    REFUSES(verbline_counter(a, "puts", (void *)((char *)value + 1)), "misaligned");
    REFUSES(verbline_counter(a, "putts", value), "`putts`");
}

static void peer_calls_refuse_bad_arguments(void) {
    char text[1024] = "untouched";
    size_t size = sizeof text;
    verbline_peer peer;
    REFUSES(verbline_self(NULL, &peer), "`endpoint`");
    REFUSES(verbline_self(a, NULL), "`peer`");

    REFUSES(verbline_address(NULL, a_to_b, text, &size), "`endpoint`");
    REFUSES(verbline_address(a, 0, text, &size), "peer is 0");
    REFUSES(verbline_address(a, a_to_b, NULL, &size), "`address`");
    REFUSES(verbline_address(a, a_to_b, text, NULL), "`size`");
    REFUSES(verbline_address(a, a_to_b, text, &(size_t){SIZE_MAX}), "longer");
    size = 0;
    FAILS(verbline_address(a, a_to_b, NULL, &size), TRUNCATED, "bytes");
    size--;
    FAILS(verbline_address(a, a_to_b, text, &size), TRUNCATED, "bytes");
    CHECK(strcmp(text, "untouched") == 0);
    OK(verbline_address(a, a_to_b, text, &size));
    CHECK(strlen(text) + 1 == size);

    REFUSES(verbline_add_peer(NULL, text, &peer), "`endpoint`");
    REFUSES(verbline_add_peer(a, NULL, &peer), "`address`");
    REFUSES(verbline_add_peer(a, text, NULL), "`peer`");
    REFUSES(verbline_add_peer(a, "nowhere", &peer), "not a Verbline address");

    REFUSES(verbline_lookup(NULL, "localhost", 1, &peer), "`endpoint`");
    REFUSES(verbline_lookup(a, NULL, 1, &peer), "`host`");
    REFUSES(verbline_lookup(a, "localhost", 1, NULL), "`peer`");
    REFUSES(verbline_lookup(a, "localhost", 0, &peer), "`port`");
    REFUSES(verbline_lookup(a, "localhost", -1, &peer), "`port`");
    REFUSES(verbline_lookup(a, "localhost", 65537, &peer), "`port`");

    REFUSES(verbline_remove_peer(NULL, a_to_b), "`endpoint`");
    REFUSES(verbline_remove_peer(a, 0), "peer is 0");
}

static void a_foreign_removed_or_invented_handle_is_unknown(void) {
    verbline_peer flipped = a_to_b ^ 1ULL << 32, b_self;
    char text[1024];
    OK(verbline_self(b, &b_self));
    FAILS(verbline_remove_peer(a, flipped), UNKNOWN_PEER, "peer");
    FAILS(verbline_remove_peer(a, b_to_a), UNKNOWN_PEER, "peer");
    OK(verbline_remove_peer(a, a_to_b));
    verbline_peer handles[] = {a_to_b, b_to_a, b_self, 1, UINT64_MAX};
    for (size_t i = 0; i < COUNT(handles); i++) {
        verbline_peer peer = handles[i];
        verbline_filter from = {.source = peer};
        verbline_status status;
        FAILS(verbline_address(a, peer, text, &(size_t){sizeof text}), UNKNOWN_PEER, "peer");
        FAILS(verbline_remove_peer(a, peer), UNKNOWN_PEER, "peer");
        FAILS(verbline_inject(a, peer, &envelope, NULL, 0), UNKNOWN_PEER, "peer");
        FAILS(verbline_probe(a, &from, 0, &status, NULL), UNKNOWN_PEER, "peer");
        OK(verbline_post_send(a, peer, &envelope, &one, 1, NULL));
        OK(verbline_post_recv(a, &from, &one, 1, NULL));
        OK(verbline_post_active(a, peer, 0, NULL, 0, &one, 1, NULL));
        for (int posted = 0; posted < 3; posted++) CHECK(next(a).error == VERBLINE_ERROR_UNKNOWN_PEER);
    }
}

static void sends_refuse_bad_arguments(void) {
    static char big[VERBLINE_INJECT_LIMIT + 1];
    verbline_envelope unknown = {.flags = 4}, synchronous = {.flags = VERBLINE_SYNCHRONOUS};
    REFUSES(verbline_post_send(NULL, a_to_b, &envelope, &one, 1, NULL), "`endpoint`");
    REFUSES(verbline_post_send(a, 0, &envelope, &one, 1, NULL), "peer is 0");
    REFUSES(verbline_post_send(a, a_to_b, NULL, &one, 1, NULL), "`envelope`");
    REFUSES(verbline_post_send(a, a_to_b, &unknown, &one, 1, NULL), "0x4");
    for (size_t i = 0; i < COUNT(bad_lists); i++)
        REFUSES(verbline_post_send(a, a_to_b, &envelope, bad_lists[i].iov, bad_lists[i].count, NULL),
                bad_lists[i].phrase);

    REFUSES(verbline_inject(NULL, a_to_b, &envelope, big, 1), "`endpoint`");
    REFUSES(verbline_inject(a, 0, &envelope, big, 1), "peer is 0");
    REFUSES(verbline_inject(a, a_to_b, NULL, big, 1), "`envelope`");
    REFUSES(verbline_inject(a, a_to_b, &unknown, big, 1), "0x4");
    REFUSES(verbline_inject(a, a_to_b, &synchronous, big, 1), "synchronous");
    REFUSES(verbline_inject(a, a_to_b, &envelope, NULL, 1), "`data`");
    REFUSES(verbline_inject(a, a_to_b, &envelope, big, sizeof big), "VERBLINE_INJECT_LIMIT");
    nothing_was_started();
}

static void receives_refuse_bad_arguments(void) {
    verbline_filter unknown = {.flags = 1};
    verbline_status status;
    REFUSES(verbline_post_recv(NULL, &filter, &one, 1, NULL), "`endpoint`");
    REFUSES(verbline_post_recv(a, NULL, &one, 1, NULL), "`filter`");
    REFUSES(verbline_post_recv(a, &unknown, &one, 1, NULL), "0x1");
    for (size_t i = 0; i < COUNT(bad_lists); i++)
        REFUSES(verbline_post_recv(a, &filter, bad_lists[i].iov, bad_lists[i].count, NULL),
                bad_lists[i].phrase);

    REFUSES(verbline_cancel(NULL, NULL), "`endpoint`");
    REFUSES(verbline_probe(NULL, &filter, 0, &status, NULL), "`endpoint`");
    REFUSES(verbline_probe(a, NULL, 0, &status, NULL), "`filter`");
    REFUSES(verbline_probe(a, &unknown, 0, &status, NULL), "0x1");
    REFUSES(verbline_probe(a, &filter, -2, &status, NULL), "`timeout_ms`");
    REFUSES(verbline_probe(a, &filter, 0, NULL, NULL), "`status`");
    nothing_was_started();
}

static void a_claim_outlives_a_refused_buffer(void) {
    verbline_status status;
    verbline_claim *claim;
    OK(verbline_post_send(b, b_to_a, &envelope, &(struct iovec){"x", 1}, 1, NULL));
    OK(next(b).error);
    CHECK(verbline_probe(a, &filter, -1, &status, &claim) == 1);
    REFUSES(verbline_post_claimed(NULL, &one, 1, NULL), "`claim`");
    for (size_t i = 0; i < COUNT(bad_lists); i++)
        REFUSES(verbline_post_claimed(claim, bad_lists[i].iov, bad_lists[i].count, NULL),
                bad_lists[i].phrase);
    OK(verbline_post_claimed(claim, &one, 1, NULL));
    OK(next(a).error);
    CHECK(byte == 'x');
}

static void polling_refuses_bad_arguments(void) {
    verbline_completion done;
    REFUSES(verbline_poll(NULL, &done, 1, 0), "`endpoint`");
    REFUSES(verbline_poll(a, NULL, 1, 0), "`completions`");
    REFUSES(verbline_poll(a, &done, -1, 0), "`max`");
    REFUSES(verbline_poll(a, &done, 1, -2), "`timeout_ms`");
}

static void misbehave(void *kept, const verbline_active_message *message) {
    verbline_active_message copy = *message;
    verbline_status status;
    verbline_peer peer;
    REFUSES(verbline_reply(NULL, 1, NULL, 0, NULL, 0), "`message`");
    REFUSES(verbline_reply(&copy, 1, NULL, 0, NULL, 0), "`message`");
    REFUSES(verbline_reply(message, 1, NULL, 1, NULL, 0), "`header`");
    REFUSES(verbline_reply(message, 1, NULL, 0, NULL, 1), "`payload`");
    REFUSES(verbline_reply(message, 1, NULL, 0, &byte, SIZE_MAX), "longer");
    REFUSES(verbline_poll(b, NULL, 0, -1), "handler");
    REFUSES(verbline_probe(b, &filter, -1, &status, NULL), "handler");
    REFUSES(verbline_lookup(b, "localhost", 1, &peer), "handler");
    REFUSES(verbline_remove_peer(b, b_to_a), "handler");
    REFUSES(verbline_close(b), "handler");
    *(const verbline_active_message **)kept = message;
}

static void active_messages_refuse_bad_arguments_and_waits_in_a_handler(void) {
    const verbline_active_message *kept = NULL;
    REFUSES(verbline_set_handler(NULL, 0, misbehave, NULL), "`endpoint`");
    REFUSES(verbline_set_handler(b, 0, NULL, NULL), "`handler`");
    REFUSES(verbline_post_active(NULL, a_to_b, 0, NULL, 0, &one, 1, NULL), "`endpoint`");
    REFUSES(verbline_post_active(a, 0, 0, NULL, 0, &one, 1, NULL), "peer is 0");
    REFUSES(verbline_post_active(a, a_to_b, 0, NULL, 1, &one, 1, NULL), "`header`");
    REFUSES(verbline_post_active(a, a_to_b, 0, &byte, SIZE_MAX, &one, 1, NULL), "longer");
    for (size_t i = 0; i < COUNT(bad_lists); i++)
        REFUSES(verbline_post_active(a, a_to_b, 0, NULL, 0, bad_lists[i].iov, bad_lists[i].count, NULL),
                bad_lists[i].phrase);
    nothing_was_started();

    OK(verbline_set_handler(b, 0, misbehave, &kept));
    OK(verbline_post_active(a, a_to_b, 0, NULL, 0, NULL, 0, NULL));
    OK(next(a).error);
    while (!kept) OK(verbline_poll(b, NULL, 0, -1));
    REFUSES(verbline_reply(kept, 1, NULL, 0, NULL, 0), "`message`");
}

static void registering_needs_memory_and_a_place_for_the_result(void) {
    char memory[8];
    verbline_registration *none;
    FAILS(verbline_register(NULL, memory, 8, &none), ARGUMENT, "`endpoint` is null");
    FAILS(verbline_register(a, NULL, 8, &none), ARGUMENT, "`memory` is null");
    FAILS(verbline_register(a, memory, (size_t)-1, &none), ARGUMENT, "longer than any memory");
    FAILS(verbline_register(a, memory, 8, NULL), ARGUMENT, "`registration` is null");
    FAILS(verbline_deregister(none), ARGUMENT, "`registration` is null");
}

static void regions_and_one_sided_calls_refuse_bad_arguments(void) {
    static uint64_t word;
    char packed[256];
    size_t size = sizeof packed;
    verbline_region *region;
    verbline_key *key;
    REFUSES(verbline_expose(NULL, &word, 8, 0, &region), "`endpoint`");
    REFUSES(verbline_expose(b, NULL, 8, 0, &region), "`memory`");
    REFUSES(verbline_expose(b, &word, 0, 0, &region), "empty");
    REFUSES(verbline_expose(b, &word, 8, 2, &region), "unknown bits");
    REFUSES(verbline_expose(b, &word, 8, 0, NULL), "`region`");
    REFUSES(verbline_revoke(region), "`region` is null");
    OK(verbline_expose(b, &word, 8, 0, &region));
    REFUSES(verbline_pack_key(NULL, packed, &size), "`region`");
    REFUSES(verbline_pack_key(region, NULL, &size), "`packed`");
    REFUSES(verbline_pack_key(region, packed, NULL), "`size`");
    OK(verbline_pack_key(region, packed, &size));
    REFUSES(verbline_unpack_key(NULL, size, &key), "`packed`");
    REFUSES(verbline_unpack_key(packed, size, NULL), "`key`");
    REFUSES(verbline_unpack_key(packed, size - 1, &key), "is no key");
    REFUSES(verbline_free_key(key), "`key` is null");
    OK(verbline_unpack_key(packed, size, &key));

    const verbline_target good = {.key = key};
    const struct {
        const verbline_target *target;
        const char *phrase;
    } bad_targets[] = {
        {NULL, "`target` is null"},
        {&(verbline_target){0}, "`key` is null"},
        {&(verbline_target){.key = key, .flags = 1}, "unknown bits"},
        {&(verbline_target){.key = key, .page_count = 1}, "`pages` is null"},
        {&(verbline_target){.key = key, .pages = &size, .page_count = SIZE_MAX}, "`pages` is longer"},
        {&(verbline_target){.key = key, .notice = &(verbline_envelope){.flags = 8}}, "unknown bits"},
        {&(verbline_target){.key = key, .payload_len = 1}, "`payload` is null"},
    };
    for (size_t i = 0; i < COUNT(bad_targets); i++) {
        const verbline_target *target = bad_targets[i].target;
        REFUSES(verbline_post_put(a, a_to_b, target, &one, 1, NULL), bad_targets[i].phrase);
        REFUSES(verbline_post_get(a, a_to_b, target, &one, 1, NULL), bad_targets[i].phrase);
        REFUSES(verbline_post_fetch_add(a, a_to_b, target, 1, NULL), bad_targets[i].phrase);
    }
    for (size_t i = 0; i < COUNT(bad_lists); i++) {
        REFUSES(verbline_post_put(a, a_to_b, &good, bad_lists[i].iov, bad_lists[i].count, NULL),
                bad_lists[i].phrase);
        REFUSES(verbline_post_get(a, a_to_b, &good, bad_lists[i].iov, bad_lists[i].count, NULL),
                bad_lists[i].phrase);
    }
    REFUSES(verbline_post_put(NULL, a_to_b, &good, &one, 1, NULL), "`endpoint`");
    REFUSES(verbline_post_get(a, 0, &good, &one, 1, NULL), "peer is 0");
    REFUSES(verbline_post_compare_swap(NULL, a_to_b, &good, 0, 1, NULL), "`endpoint`");
    REFUSES(verbline_post_flush(NULL, a_to_b, NULL), "`endpoint`");
    REFUSES(verbline_post_flush(a, 0, NULL), "peer is 0");
    nothing_was_started();
    OK(verbline_free_key(key));
    OK(verbline_revoke(region));
}

int main(void) {
    static const struct test tests[] = {
        TEST(regions_and_one_sided_calls_refuse_bad_arguments),
        TEST(registering_needs_memory_and_a_place_for_the_result),
        TEST(opening_refuses_bad_settings),
        TEST(counters_need_a_known_name),
        TEST(peer_calls_refuse_bad_arguments),
        TEST(a_foreign_removed_or_invented_handle_is_unknown),
        TEST(sends_refuse_bad_arguments),
        TEST(receives_refuse_bad_arguments),
        TEST(a_claim_outlives_a_refused_buffer),
        TEST(polling_refuses_bad_arguments),
        TEST(active_messages_refuse_bad_arguments_and_waits_in_a_handler),
    };
    CHECK(strcmp(verbline_error_text(), "") == 0);
    run_tests(tests, COUNT(tests));
    return 0;
}
