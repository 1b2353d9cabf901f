#include "serve.h"

#include <netinet/in.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static int listen_on(int port) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(port)};
    int listener = socket(AF_INET, SOCK_STREAM, 0), on = 1;
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    if (bind(listener, (void *)&address, sizeof address) || listen(listener, 128)) {
        perror("listen");
        exit(1);
    }
    return listener;
}

void *serve_http(void *http_server) {
    const struct http_server *server = http_server;
    for (int listener = listen_on(server->port);;) {
        char request[1024] = "", body[256];
        int client = accept(listener, NULL, NULL);
        if (read(client, request, sizeof request - 1) > 0) {
            int length = server->answer(request, body, sizeof body);
            dprintf(client, "HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n%s", length, body);
        }
        close(client);
        server->answered();
    }
}

/* Just enough HTTP/2 to answer every call with grpc.health.v1's SERVING. */
enum { DATA = 0, HEADERS = 1, SETTINGS = 4, PING = 6 };
enum { END_STREAM = 1, ACK = 1, END_HEADERS = 4 };
enum { PREFACE_BYTES = 24, HEAD_BYTES = 9, MAX_PAYLOAD_BYTES = 16384 };

static void send_frame(int client, int type, int flags, int stream, const void *payload, int size) {
    uint8_t frame[HEAD_BYTES + 64] = {0, 0, size, type, flags, 0, 0, 0, stream};
    memcpy(frame + HEAD_BYTES, payload, size);
    send(client, frame, HEAD_BYTES + size, 0);
}

static int receive(int client, void *buffer, int size) {
    return !size || recv(client, buffer, size, MSG_WAITALL) == size;
}

static void answer_grpc(int client) {
    static const char headers[] = "\x88\x0f\x10\x10" "application/grpc";
    static const char serving[] = "\0\0\0\0\2\x08\1";
    static const char trailers[] = "\0\x0b" "grpc-status" "\1" "0";
    uint8_t head[HEAD_BYTES], payload[MAX_PAYLOAD_BYTES];
    if (!receive(client, payload, PREFACE_BYTES)) return;
    send_frame(client, SETTINGS, 0, 0, "", 0);
    while (receive(client, head, HEAD_BYTES)) {
        int size = head[0] << 16 | head[1] << 8 | head[2];
        int type = head[3], flags = head[4], stream = head[8];
        if (size > MAX_PAYLOAD_BYTES || !receive(client, payload, size)) return;
        if (type == SETTINGS && !(flags & ACK)) send_frame(client, SETTINGS, ACK, 0, "", 0);
        if (type == PING && !(flags & ACK)) send_frame(client, PING, ACK, 0, payload, 8);
        if (type == DATA && flags & END_STREAM) {
            send_frame(client, HEADERS, END_HEADERS, stream, headers, sizeof headers - 1);
            send_frame(client, DATA, 0, stream, serving, sizeof serving - 1);
            send_frame(client, HEADERS, END_HEADERS | END_STREAM, stream, trailers,
                       sizeof trailers - 1);
        }
    }
}

void *serve_grpc_health(void *port) {
    for (int listener = listen_on((long)port);;) {
        int client = accept(listener, NULL, NULL);
        answer_grpc(client);
        close(client);
    }
}
