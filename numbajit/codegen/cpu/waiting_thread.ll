; Threads that wait for one another are coroutines. One that must wait says why in its row of the
; scheduler's table, and suspends. native.py defines the columns and the reasons.

%Row = type { i64, i64, i64, i64, i64, i64, ptr }

@numbajit.local.row = external global ptr

declare noalias ptr @numbajit.allocate(i64, i32)
declare void @numbajit.leave()

define void @numbajit.thread(ptr %parameters, ptr %block, i32 %x, i32 %y, i32 %z, i32 %number, i32 %count) presplitcoroutine {
entry:
  $declare_locals
  %local.row = alloca ptr
  %id = call token @llvm.coro.id(i32 64, ptr null, ptr null, ptr null)
  %size = call i64 @llvm.coro.size.i64()
  %frame = call ptr @numbajit.frame(ptr %block, i64 %size, i32 %number, i32 %count)
  %handle = call ptr @llvm.coro.begin(token %id, ptr %frame)
  %table_field = getelementptr %Block, ptr %block, i32 0, i32 5
  %table = load ptr, ptr %table_field
  %row = getelementptr %Row, ptr %table, i32 %number
  store ptr %row, ptr %local.row
  %handle_field = getelementptr %Row, ptr %row, i32 0, i32 6
  store ptr %handle, ptr %handle_field
  $run_kernel
  store i64 $FINISHED, ptr %row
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
  %fresh = call ptr @numbajit.allocate(i64 %bytes, i32 0)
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

; Lanes meet only if they give the same mask and the same kind of call, which lies above it.
define void @numbajit.wait_for_lanes(i32 %mask, i32 %kind, i32 %value) {
  %row = load ptr, ptr @numbajit.local.row
  %mask_field = getelementptr %Row, ptr %row, i32 0, i32 1
  %wide_mask = zext i32 %mask to i64
  %wide_kind = zext i32 %kind to i64
  %high_kind = shl i64 %wide_kind, 32
  %call = or i64 %wide_mask, %high_kind
  store i64 %call, ptr %mask_field
  %offered_field = getelementptr %Row, ptr %row, i32 0, i32 2
  %wide_value = zext i32 %value to i64
  store i64 %wide_value, ptr %offered_field
  call void @numbajit.wait(i64 $AT_WARP)
  ret void
}

define void @nvvm.barrier0() {
  call void @numbajit.wait(i64 $AT_BARRIER)
  call i64 @numbajit_observe(i64 $PASS_BARRIER, i64 0, i64 0, i64 0, i64 0)
  ret void
}

define void @nvvm.bar.warp.sync(i32 %mask) {
  call void @numbajit.wait_for_lanes(i32 %mask, i32 4, i32 0)
  %lanes = zext i32 %mask to i64
  call i64 @numbajit_observe(i64 $PASS_WARP, i64 %lanes, i64 0, i64 0, i64 0)
  ret void
}

define i32 @nvvm.vote.ballot.sync(i32 %mask, i1 %predicate) {
  %vote = zext i1 %predicate to i32
  call void @numbajit.wait_for_lanes(i32 %mask, i32 5, i32 %vote)
  %row = load ptr, ptr @numbajit.local.row
  %field = getelementptr %Row, ptr %row, i32 0, i32 4
  %votes = load i64, ptr %field
  %ballot = trunc i64 %votes to i32
  ret i32 %ballot
}

; PTX's shfl.sync. The modes are: from a given lane, up, down, and butterfly.
define { i32, i1 } @nvvm.shfl.sync.i32(i32 %mask, i32 %mode, i32 %value, i32 %operand, i32 %limits) {
  call void @numbajit.wait_for_lanes(i32 %mask, i32 %mode, i32 %value)
  %number = load i32, ptr @numbajit.local.number
  %lane = and i32 %number, 31
  %given = and i32 %operand, 31
  %shifted = lshr i32 %limits, 8
  %group_bits = and i32 %shifted, 31
  %lane_bits = xor i32 %group_bits, 31
  %first = and i32 %lane, %group_bits
  %reach = and i32 %limits, %lane_bits
  %furthest = or i32 %first, %reach
  %within = and i32 %given, %lane_bits
  %named = or i32 %first, %within
  %up = sub i32 %lane, %given
  %down = add i32 %lane, %given
  %across = xor i32 %lane, %given
  %one = insertelement <4 x i32> poison, i32 %named, i32 0
  %two = insertelement <4 x i32> %one, i32 %up, i32 1
  %three = insertelement <4 x i32> %two, i32 %down, i32 2
  %sources = insertelement <4 x i32> %three, i32 %across, i32 3
  %source = extractelement <4 x i32> %sources, i32 %mode
  %goes_up = icmp eq i32 %mode, 1
  %not_below = icmp sge i32 %source, %furthest
  %not_above = icmp sle i32 %source, %furthest
  %exists = select i1 %goes_up, i1 %not_below, i1 %not_above
  %distance = sub i32 %source, %lane
  %rows_away = select i1 %exists, i32 %distance, i32 0
  %row = load ptr, ptr @numbajit.local.row
  %delivered_field = getelementptr %Row, ptr %row, i32 %rows_away, i32 3
  %delivered = load i64, ptr %delivered_field
  %word = trunc i64 %delivered to i32
  ; An absent lane's value is undefined. This one is a NaN, so that no test passes by luck.
  %group_field = getelementptr %Row, ptr %row, i32 0, i32 4
  %votes_and_group = load i64, ptr %group_field
  %read_lane = add i32 %lane, %rows_away
  %bit_number = add i32 %read_lane, 32
  %wide_bit_number = zext i32 %bit_number to i64
  %group_bit = lshr i64 %votes_and_group, %wide_bit_number
  %is_present = trunc i64 %group_bit to i1
  %result = select i1 %is_present, i32 %word, i32 2147016365
  %partial = insertvalue { i32, i1 } poison, i32 %result, 0
  %pair = insertvalue { i32, i1 } %partial, i1 %exists, 1
  ret { i32, i1 } %pair
}
