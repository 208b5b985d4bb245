// Two processes swap addresses through a socket, as ranks do through their launcher. One sends a
// tagged message in two pieces, then asks the other's handler to count the letters in a word.
//
//   cc echo.c $(pkg-config --cflags --libs verbline) -o echo

#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>
#include <verbline.h>

enum { GREETING_TAG = 7 };
enum { QUESTION, ANSWER };

static void fail(const char *why) {
    fprintf(stderr, "echo: %s\n", why);
    exit(1);
}

static int check(int result) {
    if (result < 0) fail(verbline_error_text());
    return result;
}

static verbline_peer meet(verbline_endpoint *endpoint, int socket) {
    char address[1024];
    size_t size = sizeof address;
    verbline_peer self, peer;
    check(verbline_self(endpoint, &self));
    check(verbline_address(endpoint, self, address, &size));
    if (write(socket, address, size) < 0 || read(socket, address, sizeof address) <= 0)
        fail("the other process has gone");
    check(verbline_add_peer(endpoint, address, &peer));
    return peer;
}

static verbline_status complete(verbline_endpoint *endpoint) {
    verbline_completion done;
    while (check(verbline_poll(endpoint, &done, 1, -1)) == 0) {}
    if (done.error != VERBLINE_OK) fail(done.error_text);
    return done.status;
}

static void on_question(void *answered, const verbline_active_message *message) {
    char answer[32];
    int len = snprintf(answer, sizeof answer, "%zu letters", message->payload_len);
    check(verbline_reply(message, ANSWER, NULL, 0, answer, (size_t)len));
    *(int *)answered = 1;
}

static void on_answer(void *answered, const verbline_active_message *message) {
    printf("%.*s\n", (int)message->payload_len, (const char *)message->payload);
    *(int *)answered = 1;
}

static void ask(verbline_endpoint *endpoint, verbline_peer peer) {
    struct iovec greeting[] = {{"hello ", 6}, {"from C", 6}}, word = {"verbline", 8};
    verbline_envelope envelope = {.tag = GREETING_TAG};
    check(verbline_post_send(endpoint, peer, &envelope, greeting, 2, NULL));
    complete(endpoint);
    check(verbline_post_active(endpoint, peer, QUESTION, NULL, 0, &word, 1, NULL));
    complete(endpoint);
}

static void listen_to(verbline_endpoint *endpoint, verbline_peer peer) {
    char text[64];
    struct iovec room = {text, sizeof text};
    verbline_filter filter = {.source = peer, .tag = GREETING_TAG};
    check(verbline_post_recv(endpoint, &filter, &room, 1, NULL));
    verbline_status status = complete(endpoint);
    printf("%.*s\n", (int)status.len, text);
}

int main(void) {
    int sockets[2], answered = 0, status = 0;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets) != 0) fail("no socket");
    // A child cannot use its parent's endpoint, so fork first.
    pid_t child = fork();
    if (child < 0) fail("no process");
    close(sockets[child != 0]);

    verbline_endpoint *endpoint;
    check(verbline_open((const char *[]){"connect_timeout=10s", NULL}, &endpoint));
    check(verbline_set_handler(endpoint, QUESTION, on_question, &answered));
    check(verbline_set_handler(endpoint, ANSWER, on_answer, &answered));
    verbline_peer peer = meet(endpoint, sockets[child == 0]);
    (child ? ask : listen_to)(endpoint, peer);
    while (!answered) check(verbline_poll(endpoint, NULL, 0, -1));
    check(verbline_close(endpoint));

    if (child) waitpid(child, &status, 0);
    return status != 0;
}
