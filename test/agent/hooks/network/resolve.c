/* resolve NAME…: a line for each, with what the C library finds for it. For an address, that is its name. */
#include <arpa/inet.h>
#include <netdb.h>
#include <stdio.h>

int main(int count, char **names) {
  for (int at = 1; at < count; at++) {
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *found;
    struct in_addr address;
    int flags = inet_pton(AF_INET, names[at], &address) ? NI_NAMEREQD : NI_NUMERICHOST;
    int error = getaddrinfo(names[at], NULL, &hints, &found);
    if (error) printf(error == EAI_AGAIN ? "failed" : "unknown");
    for (; !error && found; found = found->ai_next) {
      char text[256];
      error = getnameinfo(found->ai_addr, found->ai_addrlen, text, sizeof text, NULL, 0, flags);
      printf("%s%s", error ? "unknown" : text, found->ai_next ? " " : "");
    }
    printf("\n");
  }
}
