// The kernels of raw_kernels.py. RESTRICT is defined as __restrict__ or as nothing.
#define TILE 32
#define BINS 256
#define INPUT const float* RESTRICT
#define OUTPUT float* RESTRICT

extern "C" {

__global__ void add(INPUT x, INPUT y, OUTPUT out, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = x[i] + y[i];
}

__global__ void sines(INPUT x, OUTPUT out, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) {
    float total = 0.0f;
    for (int j = 0; j < 10; j++) total += sinf(x[i] * j) * expf(-j * 0.1f);
    out[i] = total;
  }
}

__global__ void convolution(INPUT image, INPUT weights, OUTPUT out, int height, int width) {
  int x = blockIdx.x * blockDim.x + threadIdx.x;
  int y = blockIdx.y * blockDim.y + threadIdx.y;
  if (x >= width || y >= height) return;
  float total = 0.0f;
  for (int dy = -1; dy < 2; dy++)
    for (int dx = -1; dx < 2; dx++) {
      int row = max(0, min(height - 1, y + dy));
      int column = max(0, min(width - 1, x + dx));
      total += image[row * width + column] * weights[(dy + 1) * 3 + dx + 1];
    }
  out[y * width + x] = total;
}

__global__ void stencil(INPUT field, OUTPUT out, int n) {
  int x = blockIdx.x * blockDim.x + threadIdx.x;
  int y = blockIdx.y * blockDim.y + threadIdx.y;
  int z = blockIdx.z * blockDim.z + threadIdx.z;
  if (0 < x && x < n - 1 && 0 < y && y < n - 1 && 0 < z && z < n - 1) {
    float total = 0.0f;
    for (int dz = -1; dz < 2; dz++)
      for (int dy = -1; dy < 2; dy++)
        for (int dx = -1; dx < 2; dx++) total += field[((z + dz) * n + y + dy) * n + x + dx];
    out[(z * n + y) * n + x] = total / 27;
  }
}

__global__ void transpose(INPUT matrix, OUTPUT out, int n) {
  __shared__ float tile[TILE][TILE + 1];
  int tx = threadIdx.x, ty = threadIdx.y;
  int left = blockIdx.x * TILE, top = blockIdx.y * TILE;
  for (int step = 0; step < TILE; step += 8)
    if (top + ty + step < n && left + tx < n)
      tile[ty + step][tx] = matrix[(top + ty + step) * n + left + tx];
  __syncthreads();
  for (int step = 0; step < TILE; step += 8)
    if (left + ty + step < n && top + tx < n)
      out[(left + ty + step) * n + top + tx] = tile[tx][ty + step];
}

__global__ void histogram(INPUT x, int* RESTRICT counts, int n) {
  __shared__ int own[BINS];
  own[threadIdx.x] = 0;
  __syncthreads();
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
    atomicAdd(&own[min((int)(x[i] * BINS), BINS - 1)], 1);
  __syncthreads();
  atomicAdd(&counts[threadIdx.x], own[threadIdx.x]);
}

__global__ void naive_matmul(INPUT a, INPUT b, OUTPUT out, int n) {
  int column = blockIdx.x * blockDim.x + threadIdx.x;
  int row = blockIdx.y * blockDim.y + threadIdx.y;
  if (row < n && column < n) {
    float total = 0.0f;
    for (int k = 0; k < n; k++) total += a[row * n + k] * b[k * n + column];
    out[row * n + column] = total;
  }
}

__global__ void tiled_matmul(INPUT a, INPUT b, OUTPUT out, int n) {
  __shared__ float a_tile[TILE][TILE], b_tile[TILE][TILE];
  int tx = threadIdx.x, ty = threadIdx.y;
  int row = blockIdx.y * TILE + ty, column = blockIdx.x * TILE + tx;
  float total = 0.0f;
  for (int start = 0; start < n; start += TILE) {
    a_tile[ty][tx] = row < n && start + tx < n ? a[row * n + start + tx] : 0.0f;
    b_tile[ty][tx] = start + ty < n && column < n ? b[(start + ty) * n + column] : 0.0f;
    __syncthreads();
    for (int k = 0; k < TILE; k++) total += a_tile[ty][k] * b_tile[k][tx];
    __syncthreads();
  }
  if (row < n && column < n) out[row * n + column] = total;
}

}
