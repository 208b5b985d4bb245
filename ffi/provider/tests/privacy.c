/* Only those who were given an endpoint's name can reach it. */
#include "harness.h"

/* Where a name has its secret, and the flag in its second byte that says so. */
enum { SECRET_AT = 14, SECRET_SIZE = 12, HAS_SECRET = 0x40 };

TEST(a_name_with_a_wrong_secret_or_none_reaches_nobody) {
    struct node *owner = OPEN();
    char wrong[NAME_SIZE], none[NAME_SIZE] = {0};
    CHECK(owner->name[1] & HAS_SECRET);
    memcpy(wrong, owner->name, NAME_SIZE);
    wrong[SECRET_AT] ^= 1;
    memcpy(none, owner->name, SECRET_AT);
    memcpy(none + SECRET_AT, owner->name + SECRET_AT + SECRET_SIZE, NAME_SIZE - SECRET_AT - SECRET_SIZE);
    none[1] &= ~HAS_SECRET;
    OK(receive_with(owner, ANY, 1, NULL, 0, 1, 0));
    for (int which = 0; which < 2; which++) {
        struct node *other = OPEN();
        insert(other, which ? wrong : none);
        OK(send_with(other, 1, NULL, 0, 2, FI_DELIVERY_COMPLETE));
        FAILED(other, 2, FI_ECONNREFUSED);
    }
    QUIET(owner);
    struct node *friend = OPEN();
    insert(friend, owner->name);
    RETRY(fi_tinject(friend->ep, NULL, 0, 0, 1));
    NEXT(owner, 1);
}

TEST(a_names_text_does_not_depend_on_its_secret) {
    struct node *a = OPEN();
    char other[NAME_SIZE], texts[2][512];
    memcpy(other, a->name, NAME_SIZE);
    for (int place = 0; place < SECRET_SIZE; place++) other[SECRET_AT + place] ^= 0xff;
    fi_av_straddr(a->av, a->name, texts[0], &(size_t){sizeof texts[0]});
    fi_av_straddr(a->av, other, texts[1], &(size_t){sizeof texts[1]});
    CHECK(strchr(texts[0], '@') && !strcmp(texts[0], texts[1]));
}
