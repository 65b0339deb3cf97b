; Threads that wait for one another are coroutines. One that must wait says why in its row of the
; scheduler's table, and suspends. scheduler.py defines the columns and the reasons.

%Row = type { i64, i64, i64, i64, ptr }

@numbajit.local.row = external global ptr
@numbajit.local.number = external global i32

declare ptr @aligned_alloc(i64, i64)
declare void @numbajit.leave()
declare void @run_to_end_kernel(ptr, i32, i32, ptr, ptr)

define void @numbajit.run_block(ptr %parameters, ptr %block, ptr %status) {
  %table = alloca [1024 x %Row]
  %table_field = getelementptr %Block, ptr %block, i32 0, i32 5
  store ptr %table, ptr %table_field
  %count = call i32 @numbajit.start_threads(ptr %parameters, ptr %block)
  call void @run_to_end_kernel(ptr %table, i32 %count, i32 5, ptr %status, ptr null)
  ret void
}

define void @numbajit.thread(ptr %parameters, ptr %block, i32 %x, i32 %y, i32 %z, i32 %number, i32 %count) presplitcoroutine {
entry:
  $declare_locals
  %local.row = alloca ptr
  %local.number = alloca i32
  %id = call token @llvm.coro.id(i32 64, ptr null, ptr null, ptr null)
  %size = call i64 @llvm.coro.size.i64()
  %frame = call ptr @numbajit.frame(ptr %block, i64 %size, i32 %number, i32 %count)
  %handle = call ptr @llvm.coro.begin(token %id, ptr %frame)
  %table_field = getelementptr %Block, ptr %block, i32 0, i32 5
  %table = load ptr, ptr %table_field
  %row = getelementptr %Row, ptr %table, i32 %number
  store ptr %row, ptr %local.row
  store i32 %number, ptr %local.number
  %handle_field = getelementptr %Row, ptr %row, i32 0, i32 4
  store ptr %handle, ptr %handle_field
  $run_kernel
  store i64 0, ptr %row ; FINISHED
  %final = call i8 @llvm.coro.suspend(token none, i1 true)
  br label %suspended

suspended:
  call $coro_end_type @llvm.coro.end(ptr %handle, i1 false, token none)
  ret void
}

; A worker allocates the frames of a whole block once, when their size is first known.
define ptr @numbajit.frame(ptr %block, i64 %size, i32 %number, i32 %count) {
entry:
  %padded = add i64 %size, 63
  %stride = and i64 %padded, -64
  %field = getelementptr %Block, ptr %block, i32 0, i32 6
  %earlier = load ptr, ptr %field
  %missing = icmp eq ptr %earlier, null
  br i1 %missing, label %allocate, label %place

allocate:
  %threads = zext i32 %count to i64
  %bytes = mul i64 %stride, %threads
  %fresh = call ptr @aligned_alloc(i64 64, i64 %bytes)
  store ptr %fresh, ptr %field
  br label %place

place:
  %frames = phi ptr [ %earlier, %entry ], [ %fresh, %allocate ]
  %position = zext i32 %number to i64
  %offset = mul i64 %stride, %position
  %frame = getelementptr i8, ptr %frames, i64 %offset
  ret ptr %frame
}

define void @numbajit.wait(i64 %reason) {
  %row = load ptr, ptr @numbajit.local.row
  store i64 %reason, ptr %row
  %outcome = call i8 @llvm.coro.suspend(token none, i1 false)
  switch i8 %outcome, label %leave [ i8 0, label %resumed ]

leave: ; becomes a branch to %suspended once this is inlined
  call void @numbajit.leave()
  unreachable

resumed:
  ret void
}

define void @numbajit.wait_for_lanes(i32 %mask, i32 %value) {
  %row = load ptr, ptr @numbajit.local.row
  %mask_field = getelementptr %Row, ptr %row, i32 0, i32 1
  %wide_mask = zext i32 %mask to i64
  store i64 %wide_mask, ptr %mask_field
  %offered_field = getelementptr %Row, ptr %row, i32 0, i32 2
  %wide_value = zext i32 %value to i64
  store i64 %wide_value, ptr %offered_field
  call void @numbajit.wait(i64 3) ; AT_WARP
  ret void
}

define void @nvvm.barrier0() {
  call void @numbajit.wait(i64 2) ; AT_BARRIER
  ret void
}

define void @nvvm.bar.warp.sync(i32 %mask) {
  call void @numbajit.wait_for_lanes(i32 %mask, i32 0)
  ret void
}

; Whole-warp shuffles. The modes are: from a given lane, up, down, and butterfly.
define { i32, i1 } @nvvm.shfl.sync.i32(i32 %mask, i32 %mode, i32 %value, i32 %operand, i32 %clamp) {
  call void @numbajit.wait_for_lanes(i32 %mask, i32 %value)
  %number = load i32, ptr @numbajit.local.number
  %lane = and i32 %number, 31
  %given = and i32 %operand, 31
  %up = sub i32 %lane, %given
  %down = add i32 %lane, %given
  %across = xor i32 %lane, %given
  %one = insertelement <4 x i32> poison, i32 %given, i32 0
  %two = insertelement <4 x i32> %one, i32 %up, i32 1
  %three = insertelement <4 x i32> %two, i32 %down, i32 2
  %sources = insertelement <4 x i32> %three, i32 %across, i32 3
  %source = extractelement <4 x i32> %sources, i32 %mode
  %exists = icmp ult i32 %source, 32
  %distance = sub i32 %source, %lane
  %rows_away = select i1 %exists, i32 %distance, i32 0
  %row = load ptr, ptr @numbajit.local.row
  %delivered_field = getelementptr %Row, ptr %row, i32 %rows_away, i32 3
  %delivered = load i64, ptr %delivered_field
  %result = trunc i64 %delivered to i32
  %partial = insertvalue { i32, i1 } poison, i32 %result, 0
  %pair = insertvalue { i32, i1 } %partial, i1 %exists, 1
  ret { i32, i1 } %pair
}
