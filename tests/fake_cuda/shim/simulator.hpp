// What a kernel that was compiled for the host asks of the simulated GPU. It includes nothing, so
// that kernels compile quickly.
#pragma once

namespace simulator {

struct Index {
  unsigned x, y, z;
};

struct Place {
  Index thread, block, block_size, grid_size;
};

/// Of the thread that is running.
extern Place place;

/// What HOTLOOP_KERNEL exports under the kernel's name.
struct Entry {
  void (*run)(const void* arguments);
  unsigned long argument_bytes;
  unsigned most_threads;
  unsigned blocks;
};

/// The types of a product. Bytes are multiplied by signed ones, and their sums are int32.
enum class Operand { TF32, Half, BFloat, Float8, SignedByte, UnsignedByte };

char* shared_memory();
unsigned shared_address(const void* shared);
void sync_warp();
void sync_block();
void sync_cluster();
unsigned shuffle(unsigned word, unsigned lane);
void await_inputs();
void set_registers(int registers);
void expect_change(const unsigned* global, unsigned stale);
void set_condition(unsigned long long handle, bool runs);

void copy_async(void* shared, const void* global, int valid_bytes);
void commit_copies();
void await_copies(int pending);

void initialize_barrier(void* barrier, int arrivals);
void arrive(void* barrier, int expected_bytes);
void await_phase(void* barrier, int parity);
void send(int rank, void* to, void* barrier, const void* data, int bytes);
void copy_box(void* shared, const void* map, void* barrier, const int (&corner)[4]);
void copy_pixels(void* shared, const void* map, void* barrier, const int (&start)[4], int tap_x,
                 int tap_y);

void load_matrices(unsigned* words, const void* line, bool transposed);
void mma(Operand type, void* sums, const unsigned* a, const unsigned* b);
void begin_products();
void wgmma(Operand type, void* sums, int count, unsigned long long a, unsigned long long b,
           bool keep);
void wgmma_held(Operand type, void* sums, int count, const unsigned* a, unsigned long long b);
void commit_products();
void await_products(int pending);

}  // namespace simulator
