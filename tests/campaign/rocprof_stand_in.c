/* Stands in for the libraries that rocprofv3 preloads. As they do, it records from the start,
 * aborts if paused twice, and writes its JSON in an exit handler. Each step gets one kernel. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static struct { char *text; long start, end; } ranges[4096];
static int count, open[64], depth, is_on = 1;

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_BOOTTIME, &time);
    return time.tv_sec * 1000000000L + time.tv_nsec;
}

static int add(const char *text) {
    if (!is_on) return -1;
    ranges[count].text = strdup(text);
    ranges[count].start = ranges[count].end = now();
    return count++;
}

void roctxMarkA(const char *text) { add(text); }
int roctxRangePushA(const char *text) { open[depth] = add(text); return depth++; }
int roctxRangePop(void) {
    if (open[--depth] >= 0 && is_on) ranges[open[depth]].end = now();
    return depth;
}
int roctxProfilerResume(uint64_t thread) { is_on = 1; return 0; }
int roctxProfilerPause(uint64_t thread) {
    if (!is_on || thread) abort();
    return is_on = 0;
}

static void write_records(FILE *file, const char *start, const char *more) {
    for (int at = 0, written = 0; at < count; at++)
        if (!strncmp(ranges[at].text, start, strlen(start)))
            fprintf(file, "%s{\"correlation_id\":{\"internal\":%d},\"start_timestamp\":%ld,"
                    "\"end_timestamp\":%ld,%s}", written++ ? "," : "", at + 1, ranges[at].start,
                    ranges[at].end, more);
}

static void write_results(void) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%d_results.json", getenv("ROCPROF_OUTPUT_PATH"), getpid());
    FILE *file = fopen(path, "w");
    if (!file) return;
    fprintf(file, "{\"rocprofiler-sdk-tool\":[{\"metadata\":{\"pid\":%d},\"strings\":{"
            "\"buffer_records\":[{\"kind\":\"MARKER_CORE_API\",\"operations\":[\"roctxMarkA\"]}],"
            "\"marker_api\":[", getpid());
    for (int at = 0; at < count; at++) {
        fprintf(file, "%s{\"key\":%d,\"value\":\"", at ? "," : "", at + 1);
        for (char *c = ranges[at].text; *c; c++) fprintf(file, strchr("\"\\", *c) ? "\\%c" : "%c", *c);
        fputs("\"}", file);
    }
    fputs("]},\"kernel_symbols\":[{\"kernel_id\":1,\"kernel_name\":\"stand_in.kd\"}],"
          "\"buffer_records\":{\"kernel_dispatch\":[", file);
    write_records(file, "ProfilerStep#",
                  "\"dispatch_info\":{\"agent_id\":{\"handle\":1},\"kernel_id\":1}");
    fputs("],\"marker_api\":[", file);
    write_records(file, "", "\"kind\":0,\"operation\":0");
    fputs("]}}]}", file);
    fclose(file);
}

__attribute__((constructor)) static void start(void) { atexit(write_results); }
