/* A libmodbus server on loopback, for several clients. Usage: modbus_server PORT ENTRIES
 * Or one RTU unit on a serial port: modbus_server /PATH ENTRIES DEVICE_ID
 *
 * A line "TABLE ADDRESS [VALUE...]" on stdin sets entries, and is answered with the first one.
 * TABLE is c, d, h or i. The line "log" is answered with what has happened since the last such line:
 * a count, and that many `struct entry`.
 * The server ends with its stdin, so it cannot outlive a test. */
#include <modbus/modbus.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

enum { CONTROL = 0, LISTENER = 1, SLOTS = 256 };
static unsigned entries;

/* A request, from its device id on, and when it had come. All zeros is a change made on stdin. */
struct entry {
    double time;
    uint8_t head[8];
};
static FILE *noted;
static char *notes;
static size_t size;

static void note(const uint8_t *head)
{
    if (!noted) /* nobody has asked, so nobody would empty it */
        return;
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    struct entry entry = {now.tv_sec + now.tv_nsec / 1e9, {0}};
    if (head)
        memcpy(entry.head, head, 6);
    fwrite(&entry, sizeof entry, 1, noted);
}

static void tell(void)
{
    if (noted)
        fclose(noted);
    printf("%zu\n", size / sizeof(struct entry));
    if (size)
        fwrite(notes, 1, size, stdout);
    fflush(stdout);
    free(notes);
    noted = open_memstream(&notes, &size);
}

static void control(modbus_mapping_t *tables)
{
    char line[1024], table;
    unsigned address, value;
    int at, length;
    if (!fgets(line, sizeof line, stdin))
        exit(0);
    if (!strcmp(line, "log\n")) {
        tell();
        return;
    }
    if (sscanf(line, "%c %u%n", &table, &address, &at) != 2 || address >= entries)
        exit(2);
    int is_bit = table == 'c' || table == 'd';
    uint8_t *bits = table == 'c' ? tables->tab_bits : tables->tab_input_bits;
    uint16_t *words = table == 'h' ? tables->tab_registers : tables->tab_input_registers;
    for (unsigned to = address; to < entries && sscanf(line + at, "%u%n", &value, &length) == 1; to++) {
        if (is_bit)
            bits[to] = value != 0;
        else
            words[to] = (uint16_t)value;
        at += length;
        note(NULL);
    }
    printf("%d\n", is_bit ? bits[address] : words[address]);
    fflush(stdout);
}

static int serve_rtu(const char *path, int device_id, modbus_mapping_t *tables)
{
    modbus_t *modbus = modbus_new_rtu(path, 9600, 'N', 8, 1);
    if (modbus_set_slave(modbus, device_id) < 0 || modbus_connect(modbus) < 0) {
        perror(path);
        return 1;
    }
    struct pollfd slots[] = {{STDIN_FILENO, POLLIN, 0}, {modbus_get_socket(modbus), POLLIN, 0}};
    while (poll(slots, 2, -1) >= 0) {
        uint8_t request[MODBUS_RTU_MAX_ADU_LENGTH];
        int length = slots[1].revents ? modbus_receive(modbus, request) : 0;
        if (length > 0)
            modbus_reply(modbus, request, length, tables);
        if (slots[CONTROL].revents)
            control(tables);
    }
    return 1;
}

int main(int argc, char **argv)
{
    if (argc < 3)
        return 2;
    entries = atoi(argv[2]);
    modbus_mapping_t *tables = modbus_mapping_new(entries, entries, entries, entries);
    if (argc == 4)
        return serve_rtu(argv[1], atoi(argv[3]), tables);
    modbus_t *modbus = modbus_new_tcp("127.0.0.1", atoi(argv[1]));
    int listener = modbus_tcp_listen(modbus, 64);
    if (listener < 0) {
        perror("listen");
        return 1;
    }
    struct pollfd slots[SLOTS] = {{STDIN_FILENO, POLLIN, 0}, {listener, POLLIN, 0}};
    int used = 2, one = 1;
    while (poll(slots, used, -1) >= 0) {
        for (int slot = used - 1; slot > LISTENER; slot--) {
            if (!slots[slot].revents)
                continue;
            uint8_t request[MODBUS_TCP_MAX_ADU_LENGTH];
            modbus_set_socket(modbus, slots[slot].fd);
            int length = modbus_receive(modbus, request);
            if (length > 0) {
                note(request + modbus_get_header_length(modbus) - 1);
                modbus_reply(modbus, request, length, tables);
            } else if (length < 0) {
                close(slots[slot].fd);
                slots[slot] = slots[--used];
            }
        }
        if (slots[LISTENER].revents && used < SLOTS) {
            int client = accept(listener, NULL, NULL);
            if (client >= 0) {
                setsockopt(client, IPPROTO_TCP, TCP_NODELAY, &one, sizeof one);
                slots[used++] = (struct pollfd){client, POLLIN, 0};
            }
        }
        if (slots[CONTROL].revents)
            control(tables);
    }
    return 1;
}
