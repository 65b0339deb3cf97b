; Passes an event to checker.py, and returns its answer.

declare void @numbajit_observe_kernel(i64, i64, i64, i64, i64, i64, i64, ptr)

define i64 @numbajit.tell(ptr %block, i32 %number, i64 %event, i64 %a, i64 %b, i64 %c, i64 %d) {
  %address = ptrtoint ptr %block to i64
  %thread = zext i32 %number to i64
  call void @numbajit_observe_kernel(i64 %address, i64 %thread, i64 %event, i64 %a, i64 %b, i64 %c, i64 %d, ptr null)
  %field = getelementptr i64, ptr %block, i32 $ANSWER
  %answer = load i64, ptr %field
  ret i64 %answer
}
