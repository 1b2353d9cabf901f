/* Servers for the kubelet's probes. Each is the body of a thread, and never returns. */
#include <stddef.h>

struct http_server {
    int port;
    int (*answer)(const char *request, char *body, size_t size);
    void (*answered)(void);
};

void *serve_http(void *http_server);
void *serve_grpc_health(void *port);
