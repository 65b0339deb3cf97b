; A block whose threads wait only for one another runs to its end before the next starts.

declare void @numbajit_run_threads_kernel(i64, i64, ptr)

define void @numbajit.run_block(ptr %parameters, ptr %block, ptr %status) {
  %table = alloca [1024 x %Row]
  %table_field = getelementptr %Block, ptr %block, i32 0, i32 5
  store ptr %table, ptr %table_field
  %count = call i32 @numbajit.start_threads(ptr %parameters, ptr %block)
  %block_address = ptrtoint ptr %block to i64
  %status_address = ptrtoint ptr %status to i64
  call void @numbajit_run_threads_kernel(i64 %block_address, i64 %status_address, ptr null)
  ret void
}

define void @numbajit.finish_blocks(ptr %block, ptr %status) {
  ret void
}
