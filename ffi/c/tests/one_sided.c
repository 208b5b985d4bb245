// Regions, puts, gets, atomics and page lists. `b` owns the memory, and `a` uses it.

#include "check.h"

#define AT(field, offset) _Static_assert(offsetof(verbline_target, field) == offset, #field)
AT(offset, 8);
AT(pages, 16);
AT(page_count, 24);
AT(page_size, 32);
AT(notice, 40);
AT(payload, 48);
AT(payload_len, 56);
AT(flags, 64);

enum { PAGE = 32 << 10 };
static _Alignas(8) char theirs[4][PAGE];
static char ours[2][PAGE], fetched[2][PAGE];
static verbline_region *region;

static verbline_key *expose(uint32_t options) {
    char packed[256] = {0};
    size_t size = 1;
    verbline_key *key;
    memset(theirs, 0, sizeof theirs);
    OK(verbline_expose(b, theirs, sizeof theirs, options, &region));
    FAILS(verbline_pack_key(region, packed, &size), TRUNCATED, "the key needs");
    OK(verbline_pack_key(region, packed, &size));
    OK(verbline_unpack_key(packed, sizeof packed, &key));
    return key;
}

static void release(verbline_key *key) {
    OK(verbline_free_key(key));
    OK(verbline_revoke(region));
}

static void a_put_is_there_after_a_flush_or_when_it_is_delivered(void) {
    verbline_key *key = expose(0);
    verbline_target target = {.key = key, .offset = 5};
    char text[6] = "";
    OK(verbline_post_put(a, a_to_b, &target, (struct iovec[]){{"he", 2}, {"llo", 3}}, 2, &target));
    OK(verbline_post_flush(a, a_to_b, text));
    verbline_completion put = next(a), flush = next(a);
    CHECK(put.user == &target && put.error == VERBLINE_OK && put.status.len == 5);
    CHECK(flush.user == text && flush.error == VERBLINE_OK);
    CHECK(strcmp(&theirs[0][5], "hello") == 0);

    target.flags = VERBLINE_DELIVERED;
    OK(verbline_post_put(a, a_to_b, &target, &(struct iovec){"j", 1}, 1, NULL));
    OK(next(a).error);
    OK(verbline_post_get(a, a_to_b, &target, &(struct iovec){text, 5}, 1, NULL));
    OK(next(a).error);
    CHECK(strcmp(text, "jello") == 0);
    release(key);
}

static void pages_are_in_place_when_their_notice_comes(void) {
    verbline_key *key = expose(0);
    char payload[8] = "";
    verbline_target target = {.key = key,
                              .pages = (const size_t[]){3, 1},
                              .page_count = 2,
                              .page_size = PAGE,
                              .notice = &(verbline_envelope){.tag = 7},
                              .payload = "stored",
                              .payload_len = 6};
    OK(verbline_post_recv(b, &(verbline_filter){.tag = 7}, &(struct iovec){payload, 8}, 1, NULL));
    OK(verbline_post_put(a, a_to_b, &target, (struct iovec[]){{ours[1], PAGE}, {ours[0], PAGE}}, 2, NULL));
    CHECK(next(b).status.len == 6 && strcmp(payload, "stored") == 0);
    CHECK(memcmp(theirs[3], ours[1], PAGE) == 0 && memcmp(theirs[1], ours[0], PAGE) == 0);
    CHECK(theirs[0][PAGE - 1] == 0 && theirs[2][0] == 0);
    OK(next(a).error);

    target = (verbline_target){.key = key, .pages = (const size_t[]){1, 3}, .page_count = 2, .page_size = PAGE};
    OK(verbline_post_get(a, a_to_b, &target, &(struct iovec){fetched, sizeof fetched}, 1, NULL));
    OK(next(a).error);
    CHECK(memcmp(fetched, ours, sizeof ours) == 0);
    release(key);
}

static void atomics_give_the_earlier_value(void) {
    verbline_key *key = expose(0);
    const verbline_target word = {.key = key, .offset = 8};
    OK(verbline_post_fetch_add(a, a_to_b, &word, 5, NULL));
    OK(verbline_post_compare_swap(a, a_to_b, &word, 4, 1, NULL));
    OK(verbline_post_compare_swap(a, a_to_b, &word, 5, 9, NULL));
    OK(verbline_post_fetch_add(a, a_to_b, &word, 0, NULL));
    static const uint64_t earlier[] = {0, 5, 5, 9};
    for (size_t i = 0; i < COUNT(earlier); i++) {
        verbline_completion done = next(a);
        CHECK(done.error == VERBLINE_OK && done.status.data == earlier[i]);
    }
    release(key);
}

static void ends_with(int error, const char *phrase) {
    verbline_completion done = next(a);
    CHECK(done.error == error && strstr(done.error_text, phrase));
}

static void an_access_that_its_key_does_not_allow_sends_nothing(void) {
    verbline_key *key = expose(VERBLINE_READ_ONLY);
    const struct iovec page = {fetched, PAGE};
    verbline_target target = {.key = key};
    OK(verbline_post_put(a, a_to_b, &target, &page, 1, NULL));
    ends_with(VERBLINE_ERROR_ACCESS, "read-only");
    target = (verbline_target){.key = key, .pages = (const size_t[]){4, 0}, .page_count = 1, .page_size = PAGE};
    OK(verbline_post_get(a, a_to_b, &target, &page, 1, NULL));
    ends_with(VERBLINE_ERROR_ACCESS, "do not fit");
    target.page_count = 2;
    OK(verbline_post_get(a, a_to_b, &target, &page, 1, NULL));
    ends_with(VERBLINE_ERROR_ARGUMENT, "same number of pages");
    CHECK(counter(a, "connect_attempts") == 0);

    // A region may outlast its endpoint.
    OK(verbline_close(b));
    b = NULL;
    release(key);
}

int main(void) {
    static const struct test tests[] = {
        TEST(a_put_is_there_after_a_flush_or_when_it_is_delivered),
        TEST(pages_are_in_place_when_their_notice_comes),
        TEST(atomics_give_the_earlier_value),
        TEST(an_access_that_its_key_does_not_allow_sends_nothing),
    };
    for (size_t i = 0; i < sizeof ours; i++) ours[i / PAGE][i % PAGE] = (char)(i % 251 + 1);
    run_tests(tests, COUNT(tests));
    return 0;
}
