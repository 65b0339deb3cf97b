; Without the checker, events compile to nothing.

define i64 @numbajit.tell(ptr %block, i32 %number, i64 %event, i64 %a, i64 %b, i64 %c, i64 %d) {
  ret i64 0
}
