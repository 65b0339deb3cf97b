; The entry point. The grid is cut into a slice for each worker, which keeps them off each other's
; pages. A worker takes batches of blocks from its own slice, and then helps with the next ones.

; workers that have arrived, block count, blocks in a batch, status; gridDim, blockDim and dynamic
; shared bytes; slice count; whether every block is taken; the fault record; and for each slice, on
; its own cache line, how many of its blocks are taken
%Launch = type { i64, i64, i64, i64, [7 x i32], i32, i64, [$fault_words x i64], [0 x [8 x i64]] }

$declare_kernel

define void @$entry(ptr noalias %parameters, ptr %launch, i32 %how_far) {
entry:
  %block = alloca %Block
  store %Block zeroinitializer, ptr %block
  %sizes_field = getelementptr %Launch, ptr %launch, i32 0, i32 4
  %sizes = load [7 x i32], ptr %sizes_field
  store [7 x i32] %sizes, ptr %block
  %count_field = getelementptr %Launch, ptr %launch, i32 0, i32 1
  %count = load i64, ptr %count_field
  %batch_field = getelementptr %Launch, ptr %launch, i32 0, i32 2
  %batch = load i64, ptr %batch_field
  %slices_field = getelementptr %Launch, ptr %launch, i32 0, i32 5
  %slices_word = load i32, ptr %slices_field
  %slices = zext i32 %slices_word to i64
  %last_block = sub i64 %count, 1
  %last_in_slice = udiv i64 %last_block, %slices
  %slice_length = add i64 %last_in_slice, 1
  %status = getelementptr %Launch, ptr %launch, i32 0, i32 3
  %dynamic_bytes = extractvalue [7 x i32] %sizes, 6
  %shared_bytes = add i32 %dynamic_bytes, $static_shared_bytes
  %shared = alloca i8, i32 %shared_bytes, align 128
  %shared_field = getelementptr %Block, ptr %block, i32 0, i32 4
  store ptr %shared, ptr %shared_field
  %record = getelementptr %Launch, ptr %launch, i32 0, i32 7
  %record_address = ptrtoint ptr %record to i64
  call i64 @numbajit.tell(ptr %block, i32 0, i64 $BEGIN_LAUNCH, i64 %count, i64 %record_address, i64 0, i64 0)
  %grid_x_word = extractvalue [7 x i32] %sizes, 0
  %grid_y_word = extractvalue [7 x i32] %sizes, 1
  %grid_x = zext i32 %grid_x_word to i64
  %grid_y = zext i32 %grid_y_word to i64
  %only_one = icmp ne i32 %how_far, 0
  %arrives = select i1 %only_one, i64 0, i64 1
  %own_slice = atomicrmw add ptr %launch, i64 %arrives monotonic
  br label %visit

visit:
  %visited = phi i64 [ 0, %entry ], [ %visited_next, %slice_done ]
  %position = add i64 %own_slice, %visited
  %slice = urem i64 %position, %slices
  %slice_start = mul i64 %slice, %slice_length
  %slice_past = add i64 %slice_start, %slice_length
  %slice_end = call i64 @llvm.smin.i64(i64 %slice_past, i64 %count)
  %taken_field = getelementptr %Launch, ptr %launch, i32 0, i32 8, i64 %slice
  br label %take

take:
  %taken = atomicrmw add ptr %taken_field, i64 %batch monotonic
  %first = add i64 %slice_start, %taken
  %past = add i64 %first, %batch
  %end = call i64 @llvm.smin.i64(i64 %past, i64 %slice_end)
  %any = icmp slt i64 %first, %end
  br i1 %any, label %run, label %slice_done

run:
  %number = phi i64 [ %first, %take ], [ %number_next, %run ]
  %x = urem i64 %number, %grid_x
  %row = udiv i64 %number, %grid_x
  %y = urem i64 %row, %grid_y
  %z = udiv i64 %row, %grid_y
  call void @numbajit.set_block_index(ptr %block, i32 0, i64 %x)
  call void @numbajit.set_block_index(ptr %block, i32 1, i64 %y)
  call void @numbajit.set_block_index(ptr %block, i32 2, i64 %z)
  call void @numbajit.run_block(ptr %parameters, ptr %block, ptr %status)
  %number_next = add i64 %number, 1
  %more_blocks = icmp slt i64 %number_next, %end
  br i1 %more_blocks, label %run, label %batch_done

batch_done:
  br i1 %only_one, label %done, label %take

slice_done:
  %visited_next = add i64 %visited, 1
  %more_slices = icmp ult i64 %visited_next, %slices
  br i1 %more_slices, label %visit, label %all_taken

all_taken:
  %all_taken_field = getelementptr %Launch, ptr %launch, i32 0, i32 6
  store atomic i64 1, ptr %all_taken_field monotonic, align 8
  br label %done

done:
  call void @numbajit.finish_blocks(ptr %block, ptr %status)
  ret void
}

define void @numbajit.set_block_index(ptr %block, i32 %axis, i64 %index) {
  %field = getelementptr %Block, ptr %block, i32 0, i32 3, i32 %axis
  %word = trunc i64 %index to i32
  store i32 %word, ptr %field
  ret void
}

; Starts every thread of a block, and returns how many there are.
define i32 @numbajit.start_threads(ptr %parameters, ptr %block) {
entry:
  call i64 @numbajit.tell(ptr %block, i32 0, i64 $ENTER_BLOCK, i64 1, i64 $static_shared_bytes, i64 0, i64 0)
  %size_field = getelementptr %Block, ptr %block, i32 0, i32 1
  %size = load [3 x i32], ptr %size_field
  %size_x = extractvalue [3 x i32] %size, 0
  %size_y = extractvalue [3 x i32] %size, 1
  %size_z = extractvalue [3 x i32] %size, 2
  %plane = mul nuw nsw i32 %size_x, %size_y
  %count = mul nuw nsw i32 %plane, %size_z
  br label %next_plane

next_plane:
  %z = phi i32 [ 0, %entry ], [ %z_next, %plane_done ]
  br label %next_row

next_row:
  %y = phi i32 [ 0, %next_plane ], [ %y_next, %row_done ]
  %rows_before = mul nuw nsw i32 %z, %size_y
  %row = add nuw nsw i32 %rows_before, %y
  %row_start = mul nuw nsw i32 %row, %size_x
  br label %next_thread

next_thread:
  %x = phi i32 [ 0, %next_row ], [ %x_next, %next_thread ]
  %number = add nuw nsw i32 %row_start, %x
  call void @numbajit.thread(ptr %parameters, ptr %block, i32 %x, i32 %y, i32 %z, i32 %number, i32 %count)
  %x_next = add nuw nsw i32 %x, 1
  %more_x = icmp slt i32 %x_next, %size_x
  br i1 %more_x, label %next_thread, label %row_done

row_done:
  %y_next = add nuw nsw i32 %y, 1
  %more_y = icmp slt i32 %y_next, %size_y
  br i1 %more_y, label %next_row, label %plane_done

plane_done:
  %z_next = add nuw nsw i32 %z, 1
  %more_z = icmp slt i32 %z_next, %size_z
  br i1 %more_z, label %next_plane, label %done

done:
  ret i32 %count
}
