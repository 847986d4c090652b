/* An MPI job of an even number of ranks, whose every message has a size of its own.
   In each of three steps, the last rank computes for 60 ms of CPU time before the others see it. */
#include <mpi.h>
#include <nvtx3/nvToolsExt.h>
#include <nvtx3/nvToolsExtPayload.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

static double in[1024], out[4096];
static volatile double sink;

__attribute__((noinline)) void planted_hot_spot(void) {
    for (clock_t end = clock() + CLOCKS_PER_SEC * 60 / 1000; clock() < end;)
        for (int i = 0; i < 500000; i++) sink += i;
}

/* A range as NCCL writes it: in its own domain, with a payload that has a schema. */
static void range_like_nccl(void) {
    struct { uint64_t communicator; size_t bytes; } payload = {0xfedcba9876543210u, 4096};
    nvtxPayloadSchemaEntry_t entries[] = {
        {0, NVTX_PAYLOAD_ENTRY_TYPE_UINT64, "NCCL communicator ID"},
        {0, NVTX_PAYLOAD_ENTRY_TYPE_SIZE, "Message size [bytes]", NULL, 0, 8},
    };
    nvtxPayloadSchemaAttr_t schema = {
        .fieldMask = NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_TYPE | NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_ENTRIES |
                     NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_NUM_ENTRIES |
                     NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_STATIC_SIZE,
        .type = NVTX_PAYLOAD_SCHEMA_TYPE_STATIC,
        .entries = entries,
        .numEntries = 2,
        .payloadStaticSize = sizeof payload,
    };
    nvtxDomainHandle_t domain = nvtxDomainCreateA("NCCL");
    nvtxPayloadData_t data = {nvtxPayloadSchemaRegister(domain, &schema), sizeof payload, &payload};
    nvtxEventAttributes_t range = {
        .version = NVTX_VERSION,
        .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
        .messageType = NVTX_MESSAGE_TYPE_REGISTERED,
        .message.registered = nvtxDomainRegisterStringA(domain, "ncclAllReduce"),
        .payloadType = NVTX_PAYLOAD_TYPE_EXT,
        .reserved0 = 1,
        .payload.ullValue = (uint64_t)&data,
    };
    nvtxDomainRangePushEx(domain, &range);
    nvtxDomainRangePop(domain);
}

int main(int argc, char **argv) {
    int rank, size, place;
    char name[32];
    MPI_Comm pair;
    MPI_Request requests[3];
    MPI_Status statuses[3];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Comm_split(MPI_COMM_WORLD, rank / 2, -rank, &pair); /* numbered backwards */
    MPI_Comm_rank(pair, &place);
    range_like_nccl();
    for (int step = 5; step < 8; step++) {
        int next = (rank + 1) % size, previous = (rank + size - 1) % size;
        MPI_Barrier(MPI_COMM_WORLD);
        snprintf(name, sizeof name, "step %d", step);
        nvtxRangePushA(name);
        nvtxRangeId_t loading = nvtxRangeStartA("data loading");
        usleep(2000);
        nvtxRangeEnd(loading);
        if (rank == size - 1) planted_hot_spot();
        MPI_Allreduce(in, out, 100, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
        MPI_Allgather(in, 4, MPI_DOUBLE, out, 4, MPI_DOUBLE, MPI_COMM_WORLD);
        MPI_Bcast(in, 10, MPI_DOUBLE, 0, pair);
        if (place == 0) MPI_Send(in, 21, MPI_DOUBLE, 1, 5, pair);
        else MPI_Recv(out, 200, MPI_DOUBLE, MPI_ANY_SOURCE, MPI_ANY_TAG, pair, statuses);
        MPI_Irecv(out, 300, MPI_DOUBLE, previous, 6, MPI_COMM_WORLD, &requests[0]);
        MPI_Isend(in, 30, MPI_DOUBLE, next, 6, MPI_COMM_WORLD, &requests[1]);
        MPI_Iallreduce(in, out + 1024, 40, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD, &requests[2]);
        MPI_Waitall(3, requests, statuses);
        MPI_Sendrecv(in, 50, MPI_DOUBLE, next, 7, out, 50, MPI_DOUBLE, previous, 7, MPI_COMM_WORLD,
                     statuses);
        nvtxRangePop();
    }
    return MPI_Finalize();
}
