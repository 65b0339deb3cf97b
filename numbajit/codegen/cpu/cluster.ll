; A cluster of one block or more, whose warps wait for one another in many ways, and whose
; asynchronous operations stay pending. Its first block's turn runs all of it.

declare void @numbajit_run_cluster_kernel(i64, i64, i64, i64, i64, i64, i64, ptr)
declare void @numbajit_perform_kernel(i64, i64, i64, i64, i64, i64, i64, i64, i64, i64, i64, i64, i64, i64, ptr)

define void @numbajit.run_block(ptr %parameters, ptr %block, ptr %status) {
  %parameters_address = ptrtoint ptr %parameters to i64
  %block_address = ptrtoint ptr %block to i64
  %status_address = ptrtoint ptr %status to i64
  call void @numbajit_run_cluster_kernel(i64 %parameters_address, i64 %block_address, i64 %status_address, i64 $static_shared_bytes, $cluster_shape, ptr null)
  ret void
}

define void @numbajit.finish_blocks(ptr %block, ptr %status) {
  ret void
}

define i64 @numbajit_perform(i64 %instruction, i64 %sites, i64 %a, i64 %b, i64 %c, i64 %d, i64 %e, i64 %f, i64 %g, i64 %h, i64 %i, i64 %j) {
  %block = load ptr, ptr @numbajit.local.block
  %address = ptrtoint ptr %block to i64
  %number = load i32, ptr @numbajit.local.number
  %thread = zext i32 %number to i64
  call void @numbajit_perform_kernel(i64 %address, i64 %thread, i64 %instruction, i64 %sites, i64 %a, i64 %b, i64 %c, i64 %d, i64 %e, i64 %f, i64 %g, i64 %h, i64 %i, i64 %j, ptr null)
  %field = getelementptr i64, ptr %block, i32 $ANSWER
  %answer = load i64, ptr %field
  ret i64 %answer
}

; Returns whether the phase that the thread waits for has completed.
define i64 @numbajit_suspend() {
  call void @numbajit.wait(i64 $AT_PHASE)
  %row = load ptr, ptr @numbajit.local.row
  %field = getelementptr i64, ptr %row, i32 $OFFERED
  %has_completed = load i64, ptr %field
  ret i64 %has_completed
}

; Gathers a warp's lanes, and orders nothing.
define i64 @numbajit_converge() {
  call void @numbajit.wait_for_lanes(i32 -1, i32 6, i32 0)
  ret i64 0
}

define ptr @numbajit_to_cluster_block(ptr %address, i32 %rank) {
  %block = load ptr, ptr @numbajit.local.block
  %rank_field = getelementptr i64, ptr %block, i32 $RANK
  %own_rank = load i64, ptr %rank_field
  %cluster_field = getelementptr i64, ptr %block, i32 $CLUSTER
  %cluster = load ptr, ptr %cluster_field
  %stride_field = getelementptr i64, ptr %cluster, i32 $SHARED_STRIDE
  %stride = load i64, ptr %stride_field
  %wide_rank = zext i32 %rank to i64
  %distance = sub i64 %wide_rank, %own_rank
  %offset = mul i64 %distance, %stride
  %moved = getelementptr i8, ptr %address, i64 %offset
  ret ptr %moved
}
