; Native threads that join in a launch. Python's would each have to wait for the GIL first.

; a mutex and a condition variable; the turn, which is odd while a launch is open; how many
; workers are inside it; and its %Call, of supervisor.ll
%Pool = type { [16 x i64], [16 x i64], i64, i64, ptr }

declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)
declare i32 @sched_yield()

; Polls for a moment before it sleeps, as launches tend to come in runs.
define internal i64 @next_turn(ptr %pool, i64 %seen) {
start:
  %condition = getelementptr %Pool, ptr %pool, i32 0, i32 1
  %turn = getelementptr %Pool, ptr %pool, i32 0, i32 2
  br label %poll
poll:
  %polls = phi i64 [ 0, %start ], [ %more_polls, %pause ]
  %polled = load atomic i64, ptr %turn seq_cst, align 8
  %is_new = icmp ne i64 %polled, %seen
  br i1 %is_new, label %found, label %pause
found:
  ret i64 %polled
pause:
  call i32 @sched_yield()
  %more_polls = add i64 %polls, 1
  %is_patient = icmp ult i64 %more_polls, 400
  br i1 %is_patient, label %poll, label %lock
lock:
  call i32 @pthread_mutex_lock(ptr %pool)
  br label %test
test:
  %current = load atomic i64, ptr %turn seq_cst, align 8
  %has_moved = icmp ne i64 %current, %seen
  br i1 %has_moved, label %awake, label %sleep
sleep:
  call i32 @pthread_cond_wait(ptr %condition, ptr %pool)
  br label %test
awake:
  call i32 @pthread_mutex_unlock(ptr %pool)
  ret i64 %current
}

define ptr @serve(ptr %pool) {
start:
  %part = alloca %Part, align 16
  %call_field = getelementptr %Pool, ptr %pool, i32 0, i32 4
  %turn = getelementptr %Pool, ptr %pool, i32 0, i32 2
  %inside = getelementptr %Pool, ptr %pool, i32 0, i32 3
  br label %wait
wait:
  %seen = phi i64 [ 0, %start ], [ %next, %wait ], [ %next, %leave ]
  %next = call i64 @next_turn(ptr %pool, i64 %seen)
  %is_open = trunc i64 %next to i1
  br i1 %is_open, label %enter, label %wait
enter:
  ; If the turn still stands once we are counted, `share` cannot return before we leave.
  atomicrmw add ptr %inside, i64 1 seq_cst
  %current = load atomic i64, ptr %turn seq_cst, align 8
  %is_in_time = icmp eq i64 %current, %next
  br i1 %is_in_time, label %work, label %leave
work:
  %call = load ptr, ptr %call_field
  call void @take_part(ptr %part, ptr %call, i1 false, i32 0)
  br label %leave
leave:
  atomicrmw sub ptr %inside, i64 1 seq_cst
  br label %wait
}

; One thread at a time may call this. It returns when the whole grid has run, or has stopped.
define internal void @share(ptr %pool, ptr %part, ptr %call) {
start:
  %condition = getelementptr %Pool, ptr %pool, i32 0, i32 1
  %turn = getelementptr %Pool, ptr %pool, i32 0, i32 2
  %inside = getelementptr %Pool, ptr %pool, i32 0, i32 3
  %call_field = getelementptr %Pool, ptr %pool, i32 0, i32 4
  store ptr %call, ptr %call_field
  call i32 @pthread_mutex_lock(ptr %pool)
  atomicrmw add ptr %turn, i64 1 seq_cst
  call i32 @pthread_mutex_unlock(ptr %pool)
  call i32 @pthread_cond_broadcast(ptr %condition)
  call void @take_part(ptr %part, ptr %call, i1 true, i32 0)
  atomicrmw add ptr %turn, i64 1 seq_cst
  br label %test
test:
  %workers = load atomic i64, ptr %inside seq_cst, align 8
  %are_gone = icmp eq i64 %workers, 0
  br i1 %are_gone, label %done, label %pause
pause:
  call i32 @sched_yield()
  call void @handle_signals(ptr %part)
  br label %test
done:
  ret void
}
