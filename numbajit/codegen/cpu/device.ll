; What a GPU gives a kernel, for a CPU.
;
; The @numbajit.local.* globals are markers. Once everything is inlined into @numbajit.thread,
; each becomes the local variable %local.* of that function.

; gridDim, blockDim, dynamic shared bytes, blockIdx; shared memory; the scheduler's table, frames
; and count of rounds; the checker's state and answer; the next block of a list, and the cluster
%Block = type { [3 x i32], [3 x i32], i32, [3 x i32], ptr, ptr, ptr, i64, ptr, i64, ptr, ptr }

@numbajit.local.block = external global ptr
@numbajit.local.x = external global i32
@numbajit.local.y = external global i32
@numbajit.local.z = external global i32
@numbajit.local.number = external global i32

define i32 @numbajit.block_word(i64 %word) {
  %block = load ptr, ptr @numbajit.local.block
  %address = getelementptr i32, ptr %block, i64 %word
  %value = load i32, ptr %address
  ret i32 %value
}

define i32 @nvvm.read.ptx.sreg.nctaid.x() { %r = call i32 @numbajit.block_word(i64 0)  ret i32 %r }
define i32 @nvvm.read.ptx.sreg.nctaid.y() { %r = call i32 @numbajit.block_word(i64 1)  ret i32 %r }
define i32 @nvvm.read.ptx.sreg.nctaid.z() { %r = call i32 @numbajit.block_word(i64 2)  ret i32 %r }
define i32 @nvvm.read.ptx.sreg.ntid.x() { %r = call i32 @numbajit.block_word(i64 3)  ret i32 %r }
define i32 @nvvm.read.ptx.sreg.ntid.y() { %r = call i32 @numbajit.block_word(i64 4)  ret i32 %r }
define i32 @nvvm.read.ptx.sreg.ntid.z() { %r = call i32 @numbajit.block_word(i64 5)  ret i32 %r }
define i32 @numbajit_dynamic_shared_size() { %r = call i32 @numbajit.block_word(i64 6)  ret i32 %r }
define i32 @nvvm.read.ptx.sreg.ctaid.x() { %r = call i32 @numbajit.block_word(i64 7)  ret i32 %r }
define i32 @nvvm.read.ptx.sreg.ctaid.y() { %r = call i32 @numbajit.block_word(i64 8)  ret i32 %r }
define i32 @nvvm.read.ptx.sreg.ctaid.z() { %r = call i32 @numbajit.block_word(i64 9)  ret i32 %r }
define i32 @nvvm.read.ptx.sreg.tid.x() { %r = load i32, ptr @numbajit.local.x  ret i32 %r }
define i32 @nvvm.read.ptx.sreg.tid.y() { %r = load i32, ptr @numbajit.local.y  ret i32 %r }
define i32 @nvvm.read.ptx.sreg.tid.z() { %r = load i32, ptr @numbajit.local.z  ret i32 %r }
define i32 @nvvm.read.ptx.sreg.laneid() {
  %number = load i32, ptr @numbajit.local.number
  %lane = and i32 %number, 31
  ret i32 %lane
}
define i32 @nvvm.read.ptx.sreg.warpsize() { ret i32 32 }

define ptr @numbajit.shared(i64 %offset) {
  %block = load ptr, ptr @numbajit.local.block
  %field = getelementptr %Block, ptr %block, i32 0, i32 4
  %memory = load ptr, ptr %field
  %array = getelementptr i8, ptr %memory, i64 %offset
  ret ptr %array
}

define i64 @numbajit_shared_base() {
  %memory = call ptr @numbajit.shared(i64 0)
  %address = ptrtoint ptr %memory to i64
  ret i64 %address
}

define i64 @numbajit_observe(i64 %event, i64 %a, i64 %b, i64 %c, i64 %d) {
  %block = load ptr, ptr @numbajit.local.block
  %number = load i32, ptr @numbajit.local.number
  %answer = call i64 @numbajit.tell(ptr %block, i32 %number, i64 %event, i64 %a, i64 %b, i64 %c, i64 %d)
  ret i64 %answer
}

declare void @numbajit.print(ptr, ptr)

define i32 @vprintf(ptr %template, ptr %arguments) {
  call void @numbajit.print(ptr %template, ptr %arguments)
  ret i32 0
}

define i64 @numbajit_clock() { %r = call i64 @llvm.readcyclecounter()  ret i64 %r }
declare i64 @llvm.readcyclecounter()

define i64 @numbajit_load_fresh(ptr %address) {
  %value = load atomic volatile i64, ptr %address monotonic, align 8
  ret i64 %value
}

define void @nvvm.membar.gl() {
  fence seq_cst
  call i64 @numbajit_observe(i64 $FENCE, i64 0, i64 0, i64 0, i64 0)
  ret void
}

define i32 @nvvm.atomic.load.inc.32.p0i32(ptr %address, i32 %limit) {
  %old = atomicrmw uinc_wrap ptr %address, i32 %limit monotonic
  ret i32 %old
}

define i32 @nvvm.atomic.load.dec.32.p0i32(ptr %address, i32 %limit) {
  %old = atomicrmw udec_wrap ptr %address, i32 %limit monotonic
  ret i32 %old
}

define float @nvvm.atomic.load.add.f32.p0f32(ptr %address, float %value) {
  %old = atomicrmw fadd ptr %address, float %value monotonic
  ret float %old
}

define double @nvvm.atomic.load.add.f64.p0f64(ptr %address, double %value) {
  %old = atomicrmw fadd ptr %address, double %value monotonic
  ret double %old
}

define void @numbajit_accumulate_u32(ptr %address, i32 %value) {
  atomicrmw add ptr %address, i32 %value monotonic
  ret void
}

define void @numbajit_accumulate_u64(ptr %address, i64 %value) {
  atomicrmw add ptr %address, i64 %value monotonic
  ret void
}

define void @numbajit_accumulate_f32(ptr %address, float %value) {
  atomicrmw fadd ptr %address, float %value monotonic
  ret void
}

define void @numbajit_accumulate_f64(ptr %address, double %value) {
  atomicrmw fadd ptr %address, double %value monotonic
  ret void
}

define i16 @numbajit_swap_16(ptr %address, i16 %expected, i16 %desired) {
  %outcome = cmpxchg ptr %address, i16 %expected, i16 %desired monotonic monotonic
  %old = extractvalue { i16, i1 } %outcome, 0
  ret i16 %old
}

define i64 @__nv_umul64hi(i64 %x, i64 %y) {
  %wide_x = zext i64 %x to i128
  %wide_y = zext i64 %y to i128
  %product = mul i128 %wide_x, %wide_y
  %shifted = lshr i128 %product, 64
  %high = trunc i128 %shifted to i64
  ret i64 %high
}

define float @numbajit_half_to_float(i16 %bits) {
  %narrow = bitcast i16 %bits to half
  %wide = fpext half %narrow to float
  ret float %wide
}

define i16 @numbajit_float_to_half(float %wide) {
  %narrow = fptrunc float %wide to half
  %bits = bitcast half %narrow to i16
  ret i16 %bits
}

; Rounding to odd at a float's precision first makes the two roundings that follow act as one.
define i16 @numbajit_double_to_half(double %wide) {
  %bits = bitcast double %wide to i64
  %dropped = and i64 %bits, 536870911
  %inexact = icmp ne i64 %dropped, 0
  %sticky = select i1 %inexact, i64 536870912, i64 0
  %kept = xor i64 %bits, %dropped
  %odd_bits = or i64 %kept, %sticky
  %odd = bitcast i64 %odd_bits to double
  %single = fptrunc double %odd to float
  %result = call i16 @numbajit_float_to_half(float %single)
  ret i16 %result
}
