package frameworks_test

import (
	"fmt"
	"net/http"

	"github.com/gin-gonic/gin"

	"github.com/weir/weir/weirhttp"
)

func Example_gin() {
	gin.SetMode(gin.ReleaseMode)
	app := gin.New()
	limit := weirhttp.PerIP("2/hour")
	app.Use(func(c *gin.Context) {
		if !weirhttp.Admit(limit, c.Writer, c.Request, func(r *http.Request) { c.Request = r; c.Next() }) {
			c.Abort()
		}
	})
	app.GET("/hello/:name", func(c *gin.Context) {
		fmt.Println("serving", c.Param("name"))
		c.String(http.StatusOK, "hello")
	})

	getThrice(app, "/hello/ada")
	// Output:
	// serving ada
	// 200 remaining=1 retry=""
	// serving ada
	// 200 remaining=0 retry=""
	// 429 remaining=0 retry="1800"
}
