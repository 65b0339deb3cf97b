; The blocks of a cluster all start first, and scheduler.py then runs them in turns to their end.

declare void @start_lasting_block_kernel(i64, i64, i64, i64, ptr)
declare void @finish_cluster_kernel(i64, i64, i64, ptr)

define void @numbajit.run_block(ptr %parameters, ptr %block, ptr %status) {
  %parameters_address = ptrtoint ptr %parameters to i64
  %block_address = ptrtoint ptr %block to i64
  %status_address = ptrtoint ptr %status to i64
  call void @start_lasting_block_kernel(i64 %parameters_address, i64 %block_address, i64 %status_address, i64 $static_shared_bytes, ptr null)
  call void @finish_cluster_kernel(i64 %block_address, i64 %status_address, i64 $cluster_blocks, ptr null)
  ret void
}

define void @numbajit.finish_blocks(ptr %block, ptr %status) {
  ret void
}

; A thread arrives only when it waits, which no correct kernel can tell from arriving earlier.
define void @numbajit_cluster_arrive() { ret void }
define void @numbajit_cluster_arrive_relaxed() { ret void }

define void @numbajit_cluster_wait() {
  call void @numbajit.wait(i64 $AT_GRID)
  ret void
}

define ptr @numbajit_to_cluster_block(ptr %address, i32 %rank) {
entry:
  %own = load ptr, ptr @numbajit.local.block
  %head_field = getelementptr i64, ptr %own, i32 $HEAD
  %head = load ptr, ptr %head_field
  br label %walk

walk:
  %before = phi ptr [ %head, %entry ], [ %peer, %walk ]
  %number = phi i32 [ 0, %entry ], [ %number_next, %walk ]
  %next_field = getelementptr i64, ptr %before, i32 $NEXT
  %peer = load ptr, ptr %next_field
  %number_next = add i32 %number, 1
  %is_found = icmp eq i32 %number, %rank
  br i1 %is_found, label %found, label %walk

found:
  %own_field = getelementptr i64, ptr %own, i32 $SHARED
  %own_start = load i64, ptr %own_field
  %peer_field = getelementptr i64, ptr %peer, i32 $SHARED
  %peer_start = load ptr, ptr %peer_field
  %place = ptrtoint ptr %address to i64
  %offset = sub i64 %place, %own_start
  %moved = getelementptr i8, ptr %peer_start, i64 %offset
  ret ptr %moved
}
