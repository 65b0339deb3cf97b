; Blocks that wait for one another all start first, and scheduler.py then runs them in turns.

declare void @numbajit_start_lasting_block_kernel(i64, i64, i64, i64, ptr)
declare void @numbajit_finish_lasting_blocks_kernel(i64, i64, ptr)

define void @numbajit.run_block(ptr %parameters, ptr %block, ptr %status) {
  %parameters_address = ptrtoint ptr %parameters to i64
  %block_address = ptrtoint ptr %block to i64
  %status_address = ptrtoint ptr %status to i64
  call void @numbajit_start_lasting_block_kernel(i64 %parameters_address, i64 %block_address, i64 %status_address, i64 $static_shared_bytes, ptr null)
  ret void
}

define void @numbajit.finish_blocks(ptr %block, ptr %status) {
  %block_address = ptrtoint ptr %block to i64
  %status_address = ptrtoint ptr %status to i64
  call void @numbajit_finish_lasting_blocks_kernel(i64 %block_address, i64 %status_address, ptr null)
  ret void
}

define i64 @numbajit_grid_barrier(ptr %record, i64 %blocks) {
  call void @numbajit.wait(i64 $AT_GRID)
  ret i64 0
}
