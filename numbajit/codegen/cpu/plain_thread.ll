; Threads that never wait run one after another, in a loop that LLVM can vectorise.

define void @numbajit.thread(ptr %parameters, ptr %block, i32 %x, i32 %y, i32 %z, i32 %number, i32 %count) {
  $declare_locals
  $run_kernel
  ret void
}

define void @numbajit.run_block(ptr %parameters, ptr %block, ptr %status) {
  %count = call i32 @numbajit.start_threads(ptr %parameters, ptr %block)
  ret void
}

define void @numbajit.finish_blocks(ptr %block, ptr %status) {
  ret void
}
