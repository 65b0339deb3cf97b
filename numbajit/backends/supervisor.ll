; Runs a kernel's entry point so that it can be abandoned: when a signal handler or `print` raises,
; or memory runs out. The kernel calls the @numbajit.* functions, which may jump out of it.

; the entry point, its parameters and its record; and why to stop: 1 once Python has an exception
; to raise, 2 for want of memory
%Call = type { ptr, ptr, ptr, i32 }
; One thread's part in a call: the call; whether it is the caller's thread; when that last looked
; for signals; its newest allocation; and a jmp_buf
%Part = type { ptr, i1, i64, ptr, [64 x i64] }

@part_key = global i32 0
@printer = global ptr null
@printer_format = private constant [3 x i8] c"yK\00"

declare ptr @pthread_getspecific(i32)
declare i32 @pthread_setspecific(i32, ptr)
declare i32 @_setjmp(ptr) returns_twice
declare void @_longjmp(ptr, i32) noreturn
declare i32 @clock_gettime(i32, ptr)
declare ptr @malloc(i64)
declare ptr @calloc(i64, i64)
declare ptr @memcpy(ptr, ptr, i64)
declare void @free(ptr)
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
declare i32 @PyErr_CheckSignals()
declare ptr @PyObject_CallFunction(ptr, ptr, ...)
declare void @Py_DecRef(ptr)

; Called with the GIL. With a pool, its workers join in. Returns why the kernel stopped, or 0.
define i32 @launch(ptr %entry, ptr %parameters, ptr %record, i32 %how_far, ptr %pool) {
start:
  %call = alloca %Call
  %part = alloca %Part, align 16
  %one = insertvalue %Call zeroinitializer, ptr %entry, 0
  %two = insertvalue %Call %one, ptr %parameters, 1
  %three = insertvalue %Call %two, ptr %record, 2
  store %Call %three, ptr %call
  %thread = call ptr @PyEval_SaveThread()
  %is_alone = icmp eq ptr %pool, null
  br i1 %is_alone, label %alone, label %shared
alone:
  call void @take_part(ptr %part, ptr %call, i1 true, i32 %how_far)
  br label %done
shared:
  call void @share(ptr %pool, ptr %part, ptr %call)
  br label %done
done:
  call void @PyEval_RestoreThread(ptr %thread)
  %stop_field = getelementptr %Call, ptr %call, i32 0, i32 3
  %stop = load i32, ptr %stop_field
  ret i32 %stop
}

define internal void @take_part(ptr %part, ptr %call, i1 %is_caller, i32 %how_far) {
start:
  %one = insertvalue { ptr, i1, i64, ptr } zeroinitializer, ptr %call, 0
  %head = insertvalue { ptr, i1, i64, ptr } %one, i1 %is_caller, 1
  store { ptr, i1, i64, ptr } %head, ptr %part
  %key = load i32, ptr @part_key
  ; A signal handler may launch a kernel of its own.
  %outer = call ptr @pthread_getspecific(i32 %key)
  call i32 @pthread_setspecific(i32 %key, ptr %part)
  %newest = getelementptr %Part, ptr %part, i32 0, i32 3
  %landing = getelementptr %Part, ptr %part, i32 0, i32 4
  %jumped = call i32 @_setjmp(ptr %landing) returns_twice
  %is_first = icmp eq i32 %jumped, 0
  br i1 %is_first, label %run, label %sweep
run:
  %fields = load { ptr, ptr, ptr }, ptr %call
  %entry = extractvalue { ptr, ptr, ptr } %fields, 0
  %parameters = extractvalue { ptr, ptr, ptr } %fields, 1
  %record = extractvalue { ptr, ptr, ptr } %fields, 2
  call void %entry(ptr %parameters, ptr %record, i32 %how_far)
  br label %sweep
sweep:
  %allocation = load volatile ptr, ptr %newest
  %is_clean = icmp eq ptr %allocation, null
  br i1 %is_clean, label %done, label %release
release:
  %older = load ptr, ptr %allocation
  store ptr %older, ptr %newest
  call void @free(ptr %allocation)
  br label %sweep
done:
  call i32 @pthread_setspecific(i32 %key, ptr %outer)
  ret void
}

; An entry point that runs others in turn. The table has the size of a launch record and a count,
; and for each launch its entry point, the offset of its parameters, and its record's first state.
define void @sequence(ptr %image, ptr %table, i32 %how_far) {
start:
  %head = load [2 x i64], ptr %table
  %record_bytes = extractvalue [2 x i64] %head, 0
  %count = extractvalue [2 x i64] %head, 1
  %record = alloca i8, i64 %record_bytes, align 64
  %rows = getelementptr [2 x i64], ptr %table, i64 1
  br label %run
run:
  %number = phi i64 [ 0, %start ], [ %next, %run ]
  %place = getelementptr { ptr, i64, ptr }, ptr %rows, i64 %number
  %row = load { ptr, i64, ptr }, ptr %place
  %entry = extractvalue { ptr, i64, ptr } %row, 0
  %offset = extractvalue { ptr, i64, ptr } %row, 1
  %first_state = extractvalue { ptr, i64, ptr } %row, 2
  call ptr @memcpy(ptr %record, ptr %first_state, i64 %record_bytes)
  %parameters = getelementptr i8, ptr %image, i64 %offset
  call void %entry(ptr %parameters, ptr %record, i32 %how_far)
  %next = add i64 %number, 1
  %has_more = icmp ult i64 %next, %count
  br i1 %has_more, label %run, label %done
done:
  ret void
}

define internal ptr @own_part() {
  %key = load i32, ptr @part_key
  %part = call ptr @pthread_getspecific(i32 %key)
  ret ptr %part
}

; Gives a reason to stop, unless it is 0 or there is one already, and returns whether there is one.
define internal i1 @stops(ptr %part, i32 %reason) {
start:
  %call = load ptr, ptr %part
  %field = getelementptr %Call, ptr %call, i32 0, i32 3
  %has_reason = icmp ne i32 %reason, 0
  br i1 %has_reason, label %give, label %look
give:
  cmpxchg ptr %field, i32 0, i32 %reason monotonic monotonic
  br label %look
look:
  %stop = load atomic i32, ptr %field monotonic, align 4
  %must_stop = icmp ne i32 %stop, 0
  ret i1 %must_stop
}

define internal void @leave_if_stopped(ptr %part, i32 %reason) {
start:
  %must_stop = call i1 @stops(ptr %part, i32 %reason)
  br i1 %must_stop, label %leave, label %stay
leave:
  %landing = getelementptr %Part, ptr %part, i32 0, i32 4
  call void @_longjmp(ptr %landing, i32 1)
  unreachable
stay:
  ret void
}

; On the caller's thread, runs Python's signal handlers about every 70 ms. The GIL may take
; milliseconds to get, so short launches never ask for it.
define internal void @handle_signals(ptr %part) {
start:
  %time = alloca [2 x i64]
  %is_caller_field = getelementptr %Part, ptr %part, i32 0, i32 1
  %is_caller = load i1, ptr %is_caller_field
  br i1 %is_caller, label %read_clock, label %done
read_clock:
  call i32 @clock_gettime(i32 6, ptr %time) ; CLOCK_MONOTONIC_COARSE
  %parts = load [2 x i64], ptr %time
  %seconds = extractvalue [2 x i64] %parts, 0
  %fraction = extractvalue [2 x i64] %parts, 1
  %whole = mul i64 %seconds, 1000000000
  %now = add i64 %whole, %fraction
  %last_field = getelementptr %Part, ptr %part, i32 0, i32 2
  %recorded = load i64, ptr %last_field
  %is_first = icmp eq i64 %recorded, 0
  %last = select i1 %is_first, i64 %now, i64 %recorded
  %waited = sub i64 %now, %last
  %is_due = icmp sgt i64 %waited, 70000000
  %latest = select i1 %is_due, i64 %now, i64 %last
  store i64 %latest, ptr %last_field
  %is_stopping = call i1 @stops(ptr %part, i32 0)
  %should_handle = select i1 %is_stopping, i1 false, i1 %is_due
  br i1 %should_handle, label %handle, label %done
handle:
  %lock = call i32 @PyGILState_Ensure()
  %status = call i32 @PyErr_CheckSignals()
  call void @PyGILState_Release(i32 %lock)
  %reason = and i32 %status, 1
  call i1 @stops(ptr %part, i32 %reason)
  br label %done
done:
  ret void
}

; Every loop calls this now and then.
define void @numbajit.poll() {
  %part = call ptr @own_part()
  call void @handle_signals(ptr %part)
  call void @leave_if_stopped(ptr %part, i32 0)
  ret void
}

; Memory at a multiple of 64 bytes, which lasts until the entry point ends. A word before it links
; the thread's allocations.
define ptr @numbajit.allocate(i64 %bytes, i32 %is_zeroed) {
start:
  %padded = add i64 %bytes, 64
  %needs_zeros = icmp ne i32 %is_zeroed, 0
  br i1 %needs_zeros, label %zeroed, label %plain
zeroed:
  %zeros = call ptr @calloc(i64 %padded, i64 1)
  br label %link
plain:
  %anything = call ptr @malloc(i64 %padded)
  br label %link
link:
  %memory = phi ptr [ %zeros, %zeroed ], [ %anything, %plain ]
  %part = call ptr @own_part()
  %has_failed = icmp eq ptr %memory, null
  br i1 %has_failed, label %fail, label %done
fail:
  call void @leave_if_stopped(ptr %part, i32 2)
  unreachable
done:
  %newest = getelementptr %Part, ptr %part, i32 0, i32 3
  %older = load ptr, ptr %newest
  store ptr %older, ptr %memory
  store ptr %memory, ptr %newest
  %address = ptrtoint ptr %memory to i64
  %last_in_line = or i64 %address, 63
  %aligned = add i64 %last_in_line, 1
  %result = inttoptr i64 %aligned to ptr
  ret ptr %result
}

; A kernel that prints runs on the caller's thread alone.
define void @numbajit.print(ptr %template, ptr %arguments) {
  %lock = call i32 @PyGILState_Ensure()
  %printer = load ptr, ptr @printer
  %result = call ptr (ptr, ptr, ...) @PyObject_CallFunction(ptr %printer, ptr @printer_format, ptr %template, ptr %arguments)
  call void @Py_DecRef(ptr %result)
  call void @PyGILState_Release(i32 %lock)
  %has_raised = icmp eq ptr %result, null
  %reason = zext i1 %has_raised to i32
  %part = call ptr @own_part()
  call void @leave_if_stopped(ptr %part, i32 %reason)
  ret void
}
